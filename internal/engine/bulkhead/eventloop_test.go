package bulkhead

import (
	"fmt"
	"testing"
	"time"
)

// An eventLoop is a server like Node. In each turn it serves the requests on the connections that it has, and accepts
// one more. A call that finds no idle connection opens one, so under overload most calls are overtaken by later ones.
type eventLoop struct {
	idle                    int // connections
	unaccepted, ready, turn []*call
	busy                    bool
}

func (l *eventLoop) start(s *sim, c *call) {
	if l.idle > 0 {
		l.idle--
		l.ready = append(l.ready, c)
	} else {
		l.unaccepted = append(l.unaccepted, c)
	}
	if !l.busy {
		l.serve(s)
	}
}

func (l *eventLoop) serve(s *sim) {
	for len(l.turn) == 0 && len(l.ready)+len(l.unaccepted) > 0 {
		l.turn, l.ready = l.ready, nil
		if len(l.unaccepted) > 0 {
			l.ready, l.unaccepted = append(l.ready, l.unaccepted[0]), l.unaccepted[1:]
		}
	}
	if l.busy = len(l.turn) > 0; !l.busy {
		return
	}
	c := l.turn[0]
	l.turn = l.turn[1:]
	s.after(s.span(s.workOf(c)), func() {
		if c.running { // or its caller has closed the connection
			l.idle++
		}
		s.respond(c)
		l.serve(s)
	})
}

func TestCriticalCallsOutliveTheOnsetOfASurgeAtAnEventLoop(t *testing.T) {
	for name, gap := range map[string]spacing{"even": evenly, "random": randomly} {
		for _, idle := range []int{0, 4, 16} {
			for seed := range uint64(4) {
				s := newSim(1, 4*time.Millisecond, seed)
				s.eventLoop, s.deadline = &eventLoop{idle: idle}, 250
				s.work = func() float64 { return 0.9 + 0.2*s.rand.Float64() }
				s.offer(low, 0.4, 250, gap)
				s.run(250)
				s.offer(critical, 0.3, 1250, gap)
				s.offer(low, 2.7, 1250, gap)
				s.run(1500)
				what := fmt.Sprintf("the share served of critical calls, with %s arrivals and %d idle connections", name, idle)
				atLeast(t, what, s.stats(critical, 0, 1500).served, 0.99)
			}
		}
	}
}

// With few responses before the first calls are lost, only the losses show the queue. A test then comes late.
func TestASlowEventLoopIsTestedOnceItLosesCalls(t *testing.T) {
	for seed := range uint64(8) {
		s := newSim(1, 25*time.Millisecond, seed)
		s.eventLoop, s.deadline = new(eventLoop), 80
		s.work = func() float64 { return 0.95 + 0.1*s.rand.Float64() }
		s.offer(low, 0.5, 400, evenly)
		s.run(400)
		s.offer(critical, 0.3, 2000, evenly)
		s.offer(low, 2.7, 2000, evenly)
		s.run(2100)
		atLeast(t, "the share served of critical calls, in the second half", s.stats(critical, 1400, 2400).served, 0.99)
	}
}
