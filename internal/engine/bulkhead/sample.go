package bulkhead

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// resolution is added to every latency. Differences far below it are the noise of the
	// machine, not a queue, and a latency of zero can be divided by.
	resolution = 200 * time.Microsecond

	sampleSize = 32 // the most calls in a sample; older ones make way

	// Scores of a rank test, in standard deviations. Chance gives them once in 15, 44 and 740 times.
	likely       = 1.5
	probable     = 2
	beyondChance = 3
)

// A kind says which calls can be compared. A limit changes whose calls get in, and payments may be
// slower than health checks. That must not look like a queue.
type kind struct {
	class int
}

// anyClass is the class of a call whose priority was not asked for.
const anyClass = classes

func anyKind(_, _ kind) bool { return true }

func sameKind(k, o kind) bool {
	return k.class == o.class || k.class == anyClass || o.class == anyClass
}

// A timing is one call in a sample.
type timing struct {
	kind
	id      uint32
	sent    int64
	latency float64 // in nanoseconds; 0 while the call runs
	lost    bool    // it got no response, so it would have taken longer
	paused  int64   // since when it has been waiting for its client, or 0
}

func (t *timing) running() bool { return t.latency == 0 }
func (t *timing) exact() bool   { return !t.running() && !t.lost }

// atLeast is the call's latency, as far as it is known.
func (t *timing) atLeast(now int64) float64 {
	if t.running() {
		return float64(cmp.Or(t.paused, now)-t.sent) + float64(resolution)
	}
	return t.latency
}

// A sample holds calls from the moment that they are sent. One that took them as
// they ended would see the fast ones first, and miss those that are stuck in a queue.
type sample []timing

func (s *sample) add(calls ...timing) { s.addUpTo(sampleSize, calls...) }

func (s *sample) addUpTo(size int, calls ...timing) {
	*s = append(*s, calls...)
	if extra := len(*s) - size; extra > 0 {
		*s = slices.Delete(*s, 0, extra)
	}
}

func (s *sample) clear() { *s = (*s)[:0] }

func (s *sample) replace(with sample) { *s = append((*s)[:0], with...) }

// placesAfter is how many calls after another one a call was sent, by their numbers. It is negative for an earlier one.
func placesAfter(id, other uint32) int32 {
	return int32(id - other) //nolint:gosec // the numbers wrap round
}

// An ending is what became of a call.
type ending struct {
	id      uint32
	latency float64
	lost    bool
	void    bool // its latency says nothing, as when it failed without any work
}

func (s *sample) end(e ending) {
	for i := range *s {
		t := &(*s)[i]
		if t.id != e.id {
			continue
		}
		if e.void {
			*s = slices.Delete(*s, i, i+1)
		} else {
			t.latency, t.lost = e.latency, e.lost
		}
		return
	}
}

// pause stops or restarts a call's clock.
func (s sample) pause(id uint32, paused bool, now int64) {
	for i := range s {
		switch t := &s[i]; {
		case t.id != id:
		case paused:
			t.paused = now
		case t.paused != 0:
			t.sent, t.paused = t.sent+now-t.paused, 0
		}
	}
}

func (s sample) running() (n int) {
	for i := range s {
		if s[i].running() {
			n++
		}
	}
	return n
}

func (s sample) lost() (n int) {
	for i := range s {
		if s[i].lost {
			n++
		}
	}
	return n
}

func (s sample) mostlyEnded() bool { return 2*s.running() < len(s) }

func (s sample) last(n int) sample { return s[max(len(s)-n, 0):] }

func (s sample) sentAfter(at int64) sample {
	for len(s) > 0 && s[0].sent <= at {
		s = s[1:]
	}
	return s
}

func (s sample) lastSent() int64 { return s[len(s)-1].sent }

func (s sample) fastest(now int64) float64 {
	fastest := math.Inf(1)
	for i := range s {
		fastest = min(fastest, s[i].atLeast(now))
	}
	return fastest
}

func (s sample) median(now int64) float64 { return s.quantile(0.5, now) }

// quick is the latency that the fastest fifth of the calls stay under.
func (s sample) quick(now int64) float64 { return s.quantile(0.2, now) }

func (s sample) quantile(share float64, now int64) float64 {
	if len(s) == 0 {
		return 0
	}
	var all [baseSize]float64
	for i := range s {
		all[i] = s[i].atLeast(now)
	}
	slices.Sort(all[:len(s)])
	return all[int(share*float64(len(s)))]
}

// moments returns the mean latency, and its variance as a share of the mean's square.
func (s sample) moments(now int64) (mean, spread float64) {
	if len(s) == 0 {
		return 0, 0
	}
	var sum, squares float64
	for i := range s {
		x := s[i].atLeast(now)
		sum += x
		squares += x * x
	}
	n := float64(len(s))
	return sum / n, max(squares*n/(sum*sum)-1, 0)
}

// faster scores the claim that s's calls are faster than o's by the given margin, in standard deviations.
// It is a rank test (Gehan's), so it needs no assumption about how latency is distributed, and can use calls
// that have not ended. Only calls that are alike are compared.
func (s sample) faster(o sample, margin float64, alike func(a, b kind) bool, now int64) float64 {
	var wins, variance float64
	var partners [baseSize]float64
	for i := range s {
		a, paired := &s[i], 0.0
		x := a.atLeast(now) + margin
		for j := range o {
			b := &o[j]
			if !alike(a.kind, b.kind) {
				continue
			}
			paired++
			partners[j]++
			switch y := b.atLeast(now); {
			case a.exact() && x < y:
				wins++
			case b.exact() && y < x:
				wins--
			}
		}
		variance += paired * (paired + 1)
	}
	for _, paired := range partners {
		variance += paired * paired
	}
	return wins / math.Sqrt(max(variance, 1)/3)
}

// excess is by how much s's calls take longer than like calls of base plus the allowed wait, on average.
// Each difference counts only up to clip times that, so that a few slow calls do not decide the result.
func (s sample) excess(base sample, allowed, clip float64, now int64) (excess, compared float64) {
	var sum, pairs float64
	for i := range s {
		x, before := s[i].atLeast(now), pairs
		for j := range base {
			if sameKind(s[i].kind, base[j].kind) {
				sum += min(max(x-base[j].atLeast(now)-allowed, -2*allowed), clip*allowed)
				pairs++
			}
		}
		if pairs > before {
			compared++
		}
	}
	return sum / max(pairs, 1), compared
}

// metNoQueue reports whether s shows that there was no queue to speak of, which would have delayed every
// call. That takes latency so uneven that its fastest calls say more than its mean.
func (s sample) metNoQueue(base sample, now int64) bool {
	mean, _ := s.moments(now)
	fast := s.quick(now)
	return fast < mean/2.5 && fast-base.quick(now) < mean/10
}

// even reports whether the calls all took as long.
func (s sample) even(now int64) bool {
	_, spread := s.moments(now)
	return spread < sameWithin*sameWithin
}

// mixed reports whether a call ended later than one sent after it, by more than the margin.
// Neither a first-come queue nor a pause does that to calls that are alike.
func (s sample) mixed(margin float64, now int64) bool {
	latest := 0.0
	for i := range s {
		end := float64(s[i].sent-s[0].sent) + s[i].atLeast(now)
		if s[i].exact() && end+margin < latest {
			return true
		}
		if !s[i].lost {
			latest = max(latest, end)
		}
	}
	return false
}

// quickest returns the calls that took as long as the fastest.
func (s sample) quickest(now int64) (calls sample) {
	limit := (1 + sameWithin) * s.fastest(now)
	for _, t := range s {
		if t.exact() && t.latency < limit {
			calls = append(calls, t)
		}
	}
	return calls
}

// commonKind is that of most calls, or any if there are none.
func (s sample) commonKind() kind {
	var count [anyClass + 1]int
	common := anyClass
	for i := range s {
		class := s[i].class
		count[class]++
		if count[class] > count[common] {
			common = class
		}
	}
	return kind{class: common}
}
