package fusebox

import (
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/switches"
)

// wallEvery is how soon a schedule notices that the wall clock was stepped.
const wallEvery = 10 * time.Second

// now returns the Box's time. If an override has run out or a schedule has turned
// by then, it deals with that first, so no call depends on a punctual timer.
func (b *Box) now() int64 {
	now := b.clock.Now()
	if now >= b.due.Load() {
		b.tick()
	}
	return now
}

// tick does what time alone brings about. Its timer is set only while something is planned or watched.
func (b *Box) tick() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.switches.cpu != nil {
		b.switches.cpu.Sample(b.clock.Now())
	}
	b.overrides.settle()
	b.switches.update(b.snapshot.Load())
	b.planTick()
}

// planTick works out when something next falls due, and sets the timer. The caller holds b.mu.
func (b *Box) planTick() {
	m := b.clock.Moment()
	due := m.FromWall(b.overrides.table.NextEnd())
	for state := range b.states.usedSwitches.All() {
		due = min(due, m.FromWall(state.plan.NextFlip()))
	}
	b.due.Store(due)

	// The timer also has work that no call needs to wait for.
	next := min(due, b.states.prune(m.Now))
	if b.snapshot.Load().watchesLoad {
		next = min(next, m.Now+int64(switches.LoadEvery))
	} else if due != clock.Never {
		next = min(next, m.Now+int64(wallEvery))
	}
	if next != clock.Never && b.life.Err() == nil {
		b.timer.Reset(time.Duration(next - m.Now))
	}
}
