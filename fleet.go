package fusebox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/store"
)

// reportedRules is how many guards, and how many limits, an instance describes to the others.
const reportedRules = 1000

// Fleet returns the status of every live instance that shares this one's Redis
// and namespace, in order of name; without Redis, of this one alone. The
// others' are a few seconds old at most, and leave out rules that have seen no
// calls; of over 1,000 guards or limits, they have those in trouble and then the busiest.
// If the store fails, it returns this one's together with the error.
func (b *Box) Fleet(ctx context.Context) ([]Status, error) {
	all, err := b.store.others(ctx)
	all = append(all, b.Status())
	slices.SortStableFunc(all, func(a, b Status) int { return cmp.Compare(a.Instance, b.Instance) })
	return all, err
}

func (h *storeHost) others(ctx context.Context) (all []Status, err error) {
	if h.fleet == nil {
		return nil, nil
	}
	reports, err := h.fleet.Store.Reports(ctx)
	own := h.rosterName()
	for _, report := range reports {
		var s Status
		if decodeReport(report, &s) == nil && s.Instance != own {
			// A live instance would have replaced a report that had changed.
			s.Time = later(s.Time, clock.Wall().Add(-store.ReportWithin))
			if s.Instance == h.Instance() {
				s.Instance += "~first" // this one is listed under the name that they share
			}
			all = append(all, s)
		}
	}
	return all, err
}

func (h *storeHost) rosterName() string {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	return cmp.Or(h.peers.Alias, h.Instance())
}

// A lastReport is the latest report, and how often the status has been found the same since it changed.
type lastReport struct {
	data    json.RawMessage
	seed    maphash.Seed
	digest  uint64
	repeats int
}

// Report is the status, less the rules that have nothing to tell.
func (h *storeHost) Report() json.RawMessage {
	s := h.box.Status()
	s.Instance = h.rosterName()
	s.Guards = slices.DeleteFunc(s.Guards, func(g GuardStatus) bool {
		return g.Outcomes == Outcomes{} && g.InFlight == 0 && !g.Breaker.Overridden
	})
	s.Limits = slices.DeleteFunc(s.Limits, func(l LimitStatus) bool { return l.Admitted+l.Refused == 0 })
	s.Guards = mostNotable(s.Guards, func(g GuardStatus) (bool, int64) {
		o := g.Outcomes
		open := g.Breaker.State == Open || g.Breaker.State == HalfOpen || g.OpenKeyCount > 0
		failing := !g.Recent.FailingSince.IsZero() || !g.Recent.SheddingSince.IsZero() || !g.Recent.HangSince.IsZero()
		return open || failing || g.InFlight > 0, o.Checked + o.Success + o.Failure + o.Timeout + o.Limited + o.Open + o.Full + o.Degraded
	})
	s.Limits = mostNotable(s.Limits, func(l LimitStatus) (bool, int64) { return l.Recent.Refused > 0, l.Admitted + l.Refused })
	s.Switches = slices.DeleteFunc(s.Switches, func(w SwitchStatus) bool { return w.State == On })
	elsewhere := func(o Override) bool { return o.Elsewhere }
	s.Overrides, s.KeyOverrides = slices.DeleteFunc(s.Overrides, elsewhere), slices.DeleteFunc(s.KeyOverrides, elsewhere)

	now := s.Time
	s.Time = time.Time{}
	timeless, _ := json.Marshal(s) // a Status holds nothing that JSON cannot
	r := &h.report
	if digest := r.digestOf(timeless); digest != r.digest {
		r.digest, r.repeats = digest, 0
	}
	// Readers work rates out from two reports, so they need a few more to see that traffic has stopped.
	const settled = 4
	if r.repeats++; r.repeats <= settled {
		s.Time = now
		r.data, _ = json.Marshal(s)
	}
	return r.data
}

// digestOf ignores fractions of a second, which differ each time that an instant is converted to wall time.
func (r *lastReport) digestOf(report []byte) uint64 {
	var hash maphash.Hash
	hash.SetSeed(r.seed)
	for part := range bytes.SplitSeq(report, []byte(`"`)) {
		if whole := len("2006-01-02T15:04:05"); len(part) > whole && part[10] == 'T' && part[whole] == '.' {
			part = part[:whole]
		}
		_, _ = hash.Write(part) // never fails
	}
	return hash.Sum64()
}

// mostNotable keeps the order of the rules that it keeps.
func mostNotable[T GuardStatus | LimitStatus](all []T, rank func(T) (trouble bool, calls int64)) []T {
	if len(all) <= reportedRules {
		return all
	}
	order, scores := make([]int, len(all)), make([]int64, len(all))
	for i, rule := range all {
		trouble, score := rank(rule)
		if trouble {
			score += 1 << 62
		}
		order[i], scores[i] = i, score
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	kept := make([]T, 0, reportedRules)
	for _, i := range slices.Sorted(slices.Values(order[:reportedRules])) {
		kept = append(kept, all[i])
	}
	return kept
}

func (h *storeHost) SectionsVersion() string {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	return h.status.Sections
}

func (h *storeHost) Peers(p store.Peers) {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	h.peers = p
	for _, lost := range p.Lost {
		cause := fmt.Sprintf("instance %q stopped without leaving: it was killed, or cannot reach Redis", problem.Clip(lost.Name, maxName))
		h.box.events.emit(Event{Kind: KindInstance, Cause: cause, Error: "no heartbeat since " + lost.LastSeen.UTC().Format(time.RFC3339)}, true)
	}
	if p.SharedName == h.status.SharedName {
		return
	}
	h.status.SharedName = p.SharedName
	e := Event{Kind: KindStore, Cause: fmt.Sprintf("only one instance is named %q again", h.Instance())}
	if p.SharedName {
		e.Cause, e.Error = fmt.Sprintf("several instances are named %q", h.Instance()), "give each a name of its own"
	}
	h.box.events.emit(e, p.Alias == "")
}

func (h *storeHost) Roster(versions map[string]string) {
	name, own := h.rosterName(), h.RulesVersion()
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	instances, follows := 1, false
	var others []string
	for _, other := range slices.Sorted(maps.Keys(versions)) {
		if other == name {
			continue
		}
		instances++
		follows = follows || other < name
		if sections := h.peers.Sections[other]; versions[other] != own {
			others = append(others, problem.Clip(other, maxName)+" has "+problem.Clip(versions[other], maxName))
		} else if sections != "" && h.status.Sections != "" && sections != h.status.Sections {
			others = append(others, problem.Clip(other, maxName)+" has another proxy or decide section")
		}
	}
	h.fleet.Others.Store(int64(instances - 1))
	h.follows.Store(follows)
	h.status.Instances = instances
	if mixed := len(others) > 0; mixed != h.status.MixedRules {
		h.status.MixedRules = mixed
		e := Event{Kind: KindStore, Cause: "every instance has the same rules again"}
		if mixed {
			e.Cause = "instances in this namespace have different rules"
			e.Error = fmt.Sprintf("this one has version %s; %s", own, someOf(others, 5, "; "))
		}
		h.box.events.emit(e, !follows)
	}
}

// Interrupted is told of a process that ended without closing the state folder.
func (h *storeHost) Interrupted(instance string) {
	cause := fmt.Sprintf("instance %q stopped without closing the store: it was killed, or crashed", problem.Clip(instance, maxName))
	h.box.events.emit(Event{Kind: KindInstance, Cause: cause}, true)
}
