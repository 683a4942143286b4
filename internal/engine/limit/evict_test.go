package limit

import (
	"fmt"
	"testing"
	"time"
)

func TestAFloodOfKeysEvictsNoneThatHasSpentMore(t *testing.T) {
	const maxKeys, flood = 20_000, 60_000
	now := time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC).UnixNano()
	rule := Rule{Kind: FixedWindow, N: 1000, Burst: 1000, Per: 720 * time.Hour, Monthly: true, Zone: time.UTC}
	month := NewSpec(rule, now)
	for _, customers := range []int{maxKeys / 100, maxKeys / 2, maxKeys * 8 / 10} {
		table := NewTable(maxKeys, func() {})
		for i := range customers {
			table.Try(table.Key(fmt.Sprint("customer", i)), "", month, 999, now)
		}
		for i := range flood {
			table.Try(table.Key(fmt.Sprint("other", i)), "", month, 1, now+int64(i))
		}
		afresh := 0
		for i := range customers {
			if table.Usage(table.Key(fmt.Sprint("customer", i)), month, now).Spent != 999 {
				afresh++
			}
		}
		if afresh > 0 {
			t.Errorf("%d of %d customers start afresh", afresh, customers)
		}
	}
}
