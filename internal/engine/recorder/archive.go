package recorder

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// An open incident is saved when it begins, and then every saveEvery.
	saveEvery = 5 * time.Second
	// savesAtOnce bounds a write, of which there is at most one a second.
	savesAtOnce = keptIncidents / int(saveEvery/time.Second)
	storeWait   = 2 * time.Second
	// maxParts bounds the stored parts that are kept in memory.
	maxParts = 10 * keptIncidents
)

// An archive is the Box's side of the incidents in its store. No call waits for it.
type archive struct {
	backend store.IncidentKeeper // nil without a store

	reading sync.Mutex
	readTo  time.Time

	mu      sync.Mutex
	stored  map[string]*part // by key, as last read
	unsaved map[string]*part
	saving  chan struct{} // nil unless a write is under way, and closed at its end
}

func (a *archive) open(backend store.Store) {
	a.backend, _ = backend.(store.IncidentKeeper)
	a.stored = map[string]*part{}
	a.unsaved = map[string]*part{}
}

// read catches up with what has been saved since the last time.
func (a *archive) read(ctx context.Context) error {
	if a.backend == nil {
		return nil
	}
	a.reading.Lock()
	defer a.reading.Unlock()
	records, next, err := a.backend.Incidents(ctx, a.readTo)
	if err != nil {
		return err
	}
	a.readTo = next
	parts := decodeParts(records)

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range parts {
		a.stored[p.key()] = p
	}
	dropOldest(a.stored, maxParts)
	return nil
}

// decodeParts leaves out the records that cannot be read.
func decodeParts(records []store.Incident) (parts []*part) {
	for _, r := range records {
		p := new(part)
		if json.Unmarshal(r.Data, p) == nil && p.ID != "" {
			parts = append(parts, p)
		}
	}
	return parts
}

func dropOldest(parts map[string]*part, keep int) {
	if len(parts) <= keep {
		return
	}
	for _, p := range oldestFirst(parts)[:len(parts)-keep] {
		delete(parts, p.key())
	}
}

func oldestFirst(parts map[string]*part) []*part {
	return slices.SortedFunc(maps.Values(parts), func(a, b *part) int { return a.Updated.Compare(b.Updated) })
}

// with returns the stored parts, with this process's own as they are now.
func (a *archive) with(own []*part) []*part {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := maps.Clone(a.stored)
	for _, p := range own {
		all[p.key()] = p
	}
	return slices.Collect(maps.Values(all))
}

// queue notes a part for the next write, in place of any earlier form of it.
func (a *archive) queue(p *part) {
	if a.backend == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsaved[p.key()] = p
}

// save starts a write, unless one is under way. It reports whether anything is still unsaved.
func (a *archive) save() (pending bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	dropOldest(a.unsaved, 2*keptIncidents)
	if a.saving != nil || len(a.unsaved) == 0 {
		return len(a.unsaved) > 0
	}
	parts := oldestFirst(a.unsaved)
	done := make(chan struct{})
	a.saving = done
	go func() {
		defer close(done)
		a.write(parts[:min(len(parts), savesAtOnce)])
		a.mu.Lock()
		defer a.mu.Unlock()
		a.saving = nil
	}()
	return true
}

// write leaves the parts queued if the store fails, which reports that by itself.
func (a *archive) write(parts []*part) {
	records := make([]store.Incident, len(parts))
	for i, p := range parts {
		data, _ := json.Marshal(p) // it holds nothing that JSON cannot
		records[i] = store.Incident{Key: p.key(), Data: data}
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	if a.backend.SaveIncidents(ctx, records) != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range parts {
		if a.unsaved[p.key()] == p {
			delete(a.unsaved, p.key())
		}
	}
}

// flush saves all that is queued, once the write that is under way has ended.
func (a *archive) flush() {
	a.mu.Lock()
	saving := a.saving
	a.mu.Unlock()
	if saving != nil {
		<-saving
	}
	a.mu.Lock()
	parts := oldestFirst(a.unsaved)
	a.mu.Unlock()
	if len(parts) > 0 {
		a.write(parts)
	}
}

// leftOpen returns the incidents that an earlier process left open, as one part each. In
// a fleet, those are the ones whose instance has stopped, or had this one's name.
func (a *archive) leftOpen(instance string, inFleet bool) (left []*part) {
	if a.backend == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	now := clock.Wall()
	// Without these, an incident that goes on is still joined to its earlier part when it is read.
	records, _, _ := a.backend.Incidents(ctx, now.Add(-2*resumeWithin))
	for _, g := range groupParts(decodeParts(records)) {
		for _, p := range g.open(now) {
			if !inFleet || p.silent(now) || slices.Contains(p.Instances, instance) {
				whole := *p
				whole.Incident = g.merge(now)
				left = append(left, &whole)
				break
			}
		}
	}
	return left
}
