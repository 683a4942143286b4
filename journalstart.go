package fusebox

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

// startCatchUp is called when the store is first reached.
func (b *Box) startCatchUp() {
	s := b.Status()
	done := make(chan struct{})
	b.events.caughtUp.Store(&done)
	go func() {
		defer close(done)
		b.events.catchUp(b.life, s.Time, s.Switches)
	}()
}

// catchUp journals what happened while no instance ran: overrides that ran out, and switches that
// are not as the journal last saw them. It is given the switches as they stood at the start.
func (j *eventLog) catchUp(life context.Context, started time.Time, switches []SwitchStatus) {
	j.stored.Wait(life)
	events, ok := j.readAll(life)
	if !ok {
		return
	}
	for _, o := range inOrder(unendedOverrides(events)) {
		if o.Until.Before(started) {
			e := o.endEvent("ran out")
			e.Time = o.Until
			j.emit(e, true)
		}
	}
	journalled := switchStatesAt(started, events)
	for _, s := range switches {
		last := cmp.Or(journalled[s.Name], On)
		if s.State == last || s.Overridden { // an override has an entry of its own
			continue
		}
		cause := "at start: " + cmp.Or(s.Cause, "nothing holds it off any more")
		j.store(Event{Time: started, Kind: KindSwitch, Name: s.Name, From: last, To: s.State, Cause: cause})
	}
}

// readAll returns the whole journal, oldest first. It keeps trying, and gives up only when the Box is closed.
func (j *eventLog) readAll(life context.Context) (events []Event, ok bool) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 5*storeWait)
		events, err := j.read(ctx, "", math.MaxInt32)
		cancel()
		if err == nil {
			return events, true
		}
		if clock.Sleep(life, storeRetry) != nil {
			return nil, false
		}
	}
}

// unendedOverrides returns the stored overrides that the events show being set, and do not show ending.
func unendedOverrides(events []Event) map[subject]Override {
	unended := map[subject]Override{}
	for _, e := range events {
		o := e.Override
		switch {
		case o == nil || o.Local:
		case !e.endsOverride():
			unended[o.subject()] = *o
		case !unended[o.subject()].Since.After(o.Since): // else a later override has replaced the one that ended
			delete(unended, o.subject())
		}
	}
	return unended
}

// switchStatesAt returns where the events leave each switch at time t.
func switchStatesAt(t time.Time, events []Event) map[string]State {
	states := map[string]State{}
	for _, e := range events {
		if e.Kind == KindSwitch && !e.Time.After(t) {
			states[e.Name] = e.To
		}
	}
	return states
}

// endsOverride reports whether e, which has an Override, tells of its end.
func (e *Event) endsOverride() bool {
	if e.Ended {
		return true
	}
	// The first release stored no Ended, so its entries are known by their wording.
	if !strings.HasPrefix(e.Cause, string(e.Override.Kind)+" override (") {
		return false
	}
	local := strings.Contains(e.Cause, " on this instance only") || strings.Contains(e.Cause, onlyOn(e.Instance))
	undone := strings.Contains(e.Cause, ") undone") && !local
	return undone || strings.HasSuffix(e.Cause, ") ran out")
}
