package incident

import (
	"testing"
	"time"
)

// A slow call is counted as a success, leaves the meter and is counted as bad, in three steps.
// A look takes a sample and then learns. The two may interleave in any way.
func TestASlowSpellShowsHoweverALookFallsAmidTheEndOfACall(t *testing.T) {
	const takes = 8 * time.Second
	for raced := range 3 {
		for _, order := range []string{"SclbL", "cSLlb", "cSlbL", "clSLb", "clbSL", "r"} {
			var m Meter
			var w Watch
			var totals Totals
			now := second
			steps := map[rune]func(){
				'c': func() { totals.Succeeded++ },
				'l': func() { m.Leave(now-int64(takes), takes, true) },
				'b': func() { m.Bad(Slow, now-int64(takes), now) },
				'S': func() { w.Observe(m.Sample(now, func() Totals { return totals })) },
				'L': func() { m.Learn(now, w.Record) },
			}

			run := func(order string) {
				for _, step := range order {
					steps[step]()
				}
			}
			steps['r'] = func() { // the call ends just after the sample has read the totals
				w.Observe(m.Sample(now, func() Totals {
					defer run("cb")
					return totals
				}))
			}
			everyFiveSeconds := func(order string) {
				for range 4 {
					now += second
					run("SL")
				}
				now += second
				run(order)
			}
			for range 20 {
				everyFiveSeconds("cSL")
			}
			for call := range 3 {
				if call == raced {
					everyFiveSeconds(order)
				} else {
					everyFiveSeconds("clbSL")
				}
			}
			now += second
			run("SL")
			if !w.Signs().Slow || !m.Leave(now, takes, true) {
				t.Errorf("with call %d ending as %s, the recent calls are %v, or it has become usual",
					raced, order, w.Recent())
			}
		}
	}
}
