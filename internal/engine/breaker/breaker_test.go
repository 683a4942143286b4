package breaker

import (
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var errDown = errors.New("down")

// A model is a breaker that remembers every call and has no fast path.
type model struct {
	Config
	state    State
	epoch    int // rises with each transition
	since    int64
	wait     time.Duration
	calls    []modelCall
	streak   int
	out      []int64 // when each trial that is out began
	passed   int
	sequence []State
}

type modelCall struct {
	slice        int64
	failed, slow bool
}

func (m *model) move(to State, now int64) {
	switch {
	case to == Open && m.state == Closed:
		m.wait = m.OpenFor
	case to == Open:
		m.wait = min(2*m.wait, m.MaxOpenFor)
	}
	m.state, m.since, m.epoch = to, now, m.epoch+1
	m.calls, m.streak, m.out, m.passed = nil, 0, nil, 0
	m.sequence = append(m.sequence, to)
}

func (m *model) failOverdue(now int64) {
	if len(m.out) > 0 && now >= m.out[0]+int64(m.TrialTimeout) {
		m.move(Open, m.out[0]+int64(m.TrialTimeout))
	}
}

func (m *model) admit(now int64) bool {
	m.failOverdue(now)
	if m.state == Open && now >= m.since+int64(m.wait) {
		m.move(HalfOpen, now)
	}
	if m.state == HalfOpen && m.passed+len(m.out) < m.Trials {
		m.out = append(m.out, now)
		return true
	}
	return m.state == Closed
}

func (m *model) release(epoch int, began int64) {
	if i := slices.Index(m.out, began); epoch == m.epoch && i >= 0 {
		m.out = slices.Delete(m.out, i, i+1)
	}
}

func (m *model) finish(epoch int, began, now int64, failed bool) {
	slow := !failed && m.SlowAfter > 0 && now-began > int64(m.SlowAfter)
	if !failed || epoch != m.epoch {
		m.failOverdue(now)
	}
	m.release(epoch, began)
	switch {
	case epoch != m.epoch:
	case m.state == Closed:
		m.judge(modelCall{(now - m.since) / (int64(m.Window) / timeSlices), failed, slow}, now)
	case failed || slow:
		m.move(Open, now)
	default:
		if m.passed++; m.passed == m.Trials {
			m.move(Closed, now)
		}
	}
}

func (m *model) judge(call modelCall, now int64) {
	if m.streak++; !call.failed {
		m.streak = 0
	}
	m.calls = append(m.calls, call)
	var calls, failures, slow float64
	for i, c := range m.calls {
		if m.WindowCalls > 0 && len(m.calls)-i > m.WindowCalls || m.WindowCalls == 0 && call.slice-c.slice >= timeSlices {
			continue
		}
		if calls++; c.failed {
			failures++
		} else if c.slow {
			slow++
		}
	}
	reaches := func(value, threshold float64) bool { return threshold > 0 && value >= threshold }
	if reaches(float64(m.streak), float64(m.Consecutive)) || reaches(failures, float64(m.Failures)) ||
		calls >= float64(m.MinCalls) && (reaches(failures/calls, m.FailureRatio) || reaches(slow/calls, m.SlowRatio)) {
		m.move(Open, now)
	}
}

func TestTheBreakerMovesAsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(n int, name string) int { return rapid.IntRange(0, n).Draw(t, name) }
		c := Config{
			Window: 2 * time.Second, WindowCalls: upTo(1, "byCalls") * (1 + upTo(10, "calls")), MinCalls: 1 + upTo(6, "min"),
			FailureRatio: float64(upTo(4, "ratio")) / 4, Failures: upTo(6, "failures"), Consecutive: upTo(4, "consecutive"),
			SlowAfter: time.Duration(upTo(1, "slow")) * 300 * time.Millisecond, SlowRatio: 0.5,
			OpenFor: time.Second, MaxOpenFor: time.Duration(1+upTo(4, "growth")) * time.Second,
			Trials: 1 + upTo(2, "trials"), TrialTimeout: time.Second,
		}
		var sequence []State
		b, m := New(c, 0, func(t Transition) { sequence = append(sequence, t.To) }), model{Config: c}
		type flight struct {
			ticket Ticket
			epoch  int
			began  int64
		}
		var out []flight
		now := int64(0)
		for range 300 {
			now += int64(upTo(3, "steps")*upTo(120, "ms")) * int64(time.Millisecond)
			if upTo(1, "look") == 0 {
				b.Snapshot(now) // being watched changes nothing
			}
			if i := upTo(len(out), "call"); i < len(out) {
				f := out[i]
				out = slices.Delete(out, i, i+1)
				switch ending := upTo(9, "ending"); {
				case ending == 9:
					b.Release(f.ticket)
					m.release(f.epoch, f.began)
				case ending > 5:
					b.Fail(f.ticket, nil, now, errDown)
					m.finish(f.epoch, f.began, now, true)
				default:
					b.Succeed(f.ticket, nil, now, time.Duration(now-f.began), i)
					m.finish(f.epoch, f.began, now, false)
				}
			} else if ticket, wait := b.Admit(now); (ticket != 0) != m.admit(now) || (ticket == 0) != (wait > 0) {
				t.Fatalf("ticket %d and wait %v in state %d", ticket, wait, m.state)
			} else if ticket != 0 {
				out = append(out, flight{ticket, m.epoch, now})
			}
			if !slices.Equal(sequence, m.sequence) {
				t.Fatalf("moved %v, but the model moved %v", sequence, m.sequence)
			}
		}
	})
}

func TestANewWindowKeepsTheCallsOfTheOld(t *testing.T) {
	byTime := Config{Window: time.Minute, MinCalls: 100, Trials: 1}
	byCalls := Config{WindowCalls: 50, MinCalls: 100, Trials: 1}
	b := New(byTime, 0, func(Transition) {})
	for i := range 10 {
		if ticket, _ := b.Admit(0); i < 3 {
			b.Fail(ticket, nil, 0, errDown)
		} else {
			b.Succeed(ticket, nil, 0, 0, 0)
		}
	}
	for _, c := range []Config{byCalls, byTime} {
		b.Configure(c, 0)
		if got := b.Snapshot(0).Counts; got != (Counts{Calls: 10, Failures: 3}) {
			t.Errorf("counts = %+v", got)
		}
	}
}
