package bulkhead

import (
	"testing"
	"time"
)

// periodsToProof gives b the same period again and again, and counts them. It returns 0 if a minute proves nothing.
func periodsToProof(b *backlog, p period) int {
	for n := 1; n <= 120; n++ {
		p.from = b.period.from
		b.period = p
		b.endPeriod(p.from + int64(max(p.length, backlogPeriod)))
		if b.proven() {
			return n
		}
	}
	return 0
}

func TestABacklogIsProofOnceTheServerIsFarBehind(t *testing.T) {
	for name, c := range map[string]struct {
		each period
		want int
	}{
		"twofold":                  {period{offered: 200, started: 100}, 16},
		"nothing starts":           {period{offered: 200}, 8},
		"long periods":             {period{offered: 200, started: 100, length: 5 * time.Second}, 16},
		"few calls":                {period{offered: 8, started: 4}, 64},
		"callers give up":          {period{offered: 200, started: 100, gaveUp: 10}, 4},
		"one gives up":             {period{offered: 200, started: 100, gaveUp: 1}, 16},
		"the queue is full":        {period{offered: 200, started: 100, crowded: true}, 4},
		"as many start as come":    {period{offered: 200, started: 200, crowded: true}, 0},
		"idle cores had the room":  {period{offered: 200, started: 100, idle: backlogPeriod / 2}, 0},
		"idle cores had some room": {period{offered: 200, started: 50, idle: backlogPeriod / 2}, 16},
	} {
		if got := periodsToProof(new(backlog), c.each); got != c.want {
			t.Errorf("%s: proved after %d periods, want %d", name, got, c.want)
		}
	}
}

func TestABacklogIsMadeGoodInTime(t *testing.T) {
	twofold := period{offered: 200, started: 100}
	for rest, want := range map[time.Duration]int{0: 1, time.Second: 4, time.Minute: 16} {
		b := new(backlog)
		periodsToProof(b, twofold)
		b.period.offered, b.period.started = 100, 100
		b.endPeriod(b.period.from + int64(backlogPeriod))
		if b.proven() {
			t.Error("the proof outlasted a period in which every call started")
		}
		b.resume(b.period.from + int64(rest))
		if got := periodsToProof(b, twofold); got != want {
			t.Errorf("after a rest of %v: proved again after %d periods, want %d", rest, got, want)
		}
	}
}
