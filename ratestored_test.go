package fusebox

import (
	"fmt"
	"testing"
)

func TestAMonthStoredWithACalendarIsReadAsAMonth(t *testing.T) {
	const (
		month = `{"kind": "limit", "name": "a", "rate": "5/30d", "calendar": "month"}`
		days  = `{"kind": "limit", "name": "calendar", "rate": "5/30d"}`
		both  = "[" + days + "," + month + "]"
	)
	var s Status
	report := `{"limits": ` + both + `, "overrides": ` + both + `, "key_overrides": ` + both + `}`
	if err := decodeReport([]byte(report), &s); err != nil {
		t.Fatal(err)
	}
	for i, c := range []struct{ stored, want string }{{days, "5/30d"}, {month, "5/month"}} {
		var e Event
		if err := decodeEvent(fmt.Appendf(nil, `{"kind": "override", "override": %s}`, c.stored), &e); err != nil {
			t.Fatal(err)
		}
		for _, got := range []Rate{e.Override.Rate, s.Limits[i].Rate, s.Overrides[i].Rate, s.KeyOverrides[i].Rate} {
			if got.String() != c.want {
				t.Errorf("%s was read as %s", c.stored, got)
			}
		}
	}
}
