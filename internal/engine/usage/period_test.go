package usage

import (
	"strings"
	"testing"
	"time"
)

func TestAPeriodIsFoundAsPeopleWriteIt(t *testing.T) {
	tokyo := time.FixedZone("Tokyo", 9*60*60)
	now := time.Date(2027, 2, 28, 15, 0, 0, 0, time.UTC).UnixNano() // March has just begun there
	months, days := Calendar{Monthly: true, Zone: tokyo}, Calendar{Zone: time.UTC}
	for _, c := range []struct {
		calendar   Calendar
		text, want string
	}{
		{months, "", "2027-03"},
		{months, " Previous\r\n", "2027-02"},
		{months, "2027/1", "2027-01"},
		{months, "2026-02", "2026-02"},
		{months, "2026-01", "2026-01 is no longer kept"},
		{months, "2027-04", "2027-04 has not begun"},
		{months, "2027-01-05", "the limit counts by the month"},
		{days, "current", "2027-02-28"},
		{days, "2027-1-24", "2027-01-24"},
		{days, "2027-01-23", "2027-01-23 is no longer kept"},
		{days, "01/02/2027", "the limit counts by the day"},
	} {
		got, err := c.calendar.Find(c.text, now)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ":")
		}
		if got != c.want {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}
