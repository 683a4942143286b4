package health

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	// Instances report about this often, so reading them sooner would tell nothing.
	fleetEvery = 2 * time.Second
	// fleetWait keeps a Redis that hangs from holding up the news of this instance.
	fleetWait = time.Second
)

// A Watcher judges a Box and its fleet. All its callers share one reading of the fleet.
type Watcher struct {
	box *fusebox.Box

	mu     sync.Mutex
	read   time.Time
	others []Instance
	err    error
	whole  map[string]*fusebox.Incident // the fleet's open incidents, by each instance's ID for them
}

// NewWatcher returns a watcher that has nothing to close.
func NewWatcher(box *fusebox.Box) *Watcher { return &Watcher{box: box} }

// Report judges the fleet now.
func (w *Watcher) Report(ctx context.Context) Report { return w.With(ctx, Judged(w.box.Status())) }

// With is [Watcher.Report] for a caller that has judged the Box's own status already.
func (w *Watcher) With(ctx context.Context, own Instance) Report {
	store := own.Status.Store
	if store.Kind != redis {
		return Merge(own, nil, nil)
	}
	w.mu.Lock()
	joinedOrLeft := w.err == nil && store.Instances != len(w.others)+1 && time.Since(w.read) > fleetEvery/8
	switch {
	case store.State == fusebox.Down:
		w.lose(errors.New(store.Error))
	case time.Since(w.read) >= fleetEvery || joinedOrLeft:
		w.refresh(ctx, own)
	}
	others, err, whole := w.others, w.err, w.whole
	w.mu.Unlock()
	report := Merge(own, others, err)
	for i := range report.Conditions {
		c := &report.Conditions[i]
		if in := whole[c.Incident]; in != nil {
			c.join(in)
		}
	}
	return report
}

// join gives a condition the ID of the fleet's whole incident, and its start unless it only follows from that.
func (c *Condition) join(in *fusebox.Incident) {
	c.Incident = in.ID
	if c.Kind != KindSwitch && c.Name == in.Name && c.Key == in.Replica {
		c.Since = earliest(c.Since, in.Start)
	}
}

func (w *Watcher) lose(err error) {
	w.err, w.others = err, slices.Clone(w.others)
	for i := range w.others {
		w.others[i].Stale = true
	}
}

func (w *Watcher) refresh(ctx context.Context, own Instance) {
	// Other callers get this reading too, so it must not fail because one has left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fleetWait)
	defer cancel()
	fleet, err := w.box.Fleet(ctx)
	if w.read = time.Now(); err != nil {
		w.lose(err)
		return
	}
	var others []Instance
	for _, s := range fleet {
		if s.Instance == own.Status.Instance {
			continue
		}
		var last Instance
		if i := slices.IndexFunc(w.others, func(in Instance) bool { return in.Status.Instance == s.Instance }); i >= 0 {
			last = w.others[i]
		}
		others = append(others, last.followedBy(s))
	}
	w.others, w.err = others, nil
	w.whole = nil
	if hasIncidents(own) || slices.ContainsFunc(others, hasIncidents) {
		w.whole = w.openIncidents(ctx)
	}
}

func hasIncidents(in Instance) bool { return len(in.Status.Incidents) > 0 }

// openIncidents reads the record, which alone knows of the instances that have recovered or left.
func (w *Watcher) openIncidents(ctx context.Context) map[string]*fusebox.Incident {
	all, _ := w.box.Incidents(ctx) // with an error, it still has what was read before
	byID := map[string]*fusebox.Incident{}
	for i := range all {
		in := &all[i]
		if !in.End.IsZero() {
			continue
		}
		byID[in.ID] = in
		for _, id := range in.Aliases {
			byID[id] = in
		}
	}
	return byID
}

// followedBy judges the next status of an instance, which is zero if it was not seen before.
func (in Instance) followedBy(s fusebox.Status) Instance {
	switch gap := s.Time.Sub(in.Status.Time); {
	case gap == 0:
		in.Stale = false
		return in
	case gap < 0 || gap > lately:
		return JudgedOther(s)
	}
	next := JudgedOther(s)
	next.Before = &fusebox.Status{Time: in.Status.Time, Limits: in.Status.Limits}
	return next
}
