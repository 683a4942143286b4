package pool

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A replica is slow if it takes slowFactor times as long as the usual one, and slowMargin longer.
	slowFactor = 2
	slowMargin = 5 * time.Millisecond
	// chanceErrors is how many standard errors of the difference are put down to the mix of calls that each got.
	chanceErrors = 4
	// leastShare is what the slowest replica gets of its usual calls, which is how its recovery is seen.
	leastShare = 0.05
	// quickCalls in a row show that a slow replica has recovered, long before its mean would.
	quickCalls = 8

	memory     = 32 // about how many calls a mean follows
	leastCalls = 16 // before a replica is judged, or others by it
	judgeEvery = 100 * time.Millisecond
	staleAfter = 10 * time.Second // a replica without calls for this long is no measure for the others
)

// An estimate is the moving mean and variance of the logarithms of a replica's latencies.
// With logarithms a ratio is a difference, and a few very slow calls do not swamp the rest.
type estimate struct {
	mean, variance float64
	calls          int
	last           int64
}

func logOf(d time.Duration) float64 { return math.Log(float64(max(d, time.Microsecond))) }

func (e *estimate) add(now int64, x float64) {
	e.calls = min(e.calls+1, 2*memory)
	e.last = now
	weight := 1 / float64(min(e.calls, memory))
	gap := x - e.mean
	e.mean += weight * gap
	e.variance = (1 - weight) * (e.variance + weight*gap*gap)
}

// meanVariance is the square of the mean's standard error.
func (e *estimate) meanVariance() float64 { return e.variance / float64(e.calls) }

// slowAbove is the logarithm of the latency above which another replica is slow, if this one is the usual.
func (e *estimate) slowAbove() float64 {
	usual := math.Exp(e.mean)
	return math.Log(max(slowFactor*usual, usual+float64(slowMargin)))
}

// A speed is what is known of one replica's latency.
type speed struct {
	withheld atomic.Uint64 // bits of the share of its calls that it does not get; 0 unless it is slow

	mu        sync.Mutex
	estimate  estimate
	slowAbove float64
	quick     int // calls in a row that were not above that
}

func (s *speed) share() float64 { return 1 - math.Float64frombits(s.withheld.Load()) }

func (s *speed) slow() bool { return s.withheld.Load() != 0 }

// forget starts afresh. The lock is held.
func (s *speed) forget() {
	s.estimate, s.quick = estimate{}, 0
	s.withheld.Store(0)
}

func (s *speed) observe(now int64, latency time.Duration, cutShort bool) {
	x := logOf(latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	if cutShort && (s.estimate.calls == 0 || x <= s.estimate.mean) {
		return // it might have taken any time
	}
	s.estimate.add(now, x)
	if !s.slow() || x > s.slowAbove {
		s.quick = 0
		return
	}
	s.quick++
	if s.quick >= quickCalls {
		s.forget()
	}
}

// judge compares the replica with the usual one, which is nil if there is none.
func (s *speed) judge(usual *estimate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := &s.estimate
	if usual == nil || own.calls < leastCalls || own.mean <= usual.slowAbove() {
		s.withheld.Store(0)
		return
	}
	s.slowAbove = usual.slowAbove()
	chance := chanceErrors * math.Sqrt(own.meanVariance()+usual.meanVariance())
	if s.slow() || own.mean-chance > s.slowAbove {
		share := max(math.Exp(usual.mean-own.mean), leastShare)
		s.withheld.Store(math.Float64bits(1 - share))
	}
}

// Latency returns the geometric mean of the replica's recent latencies, or 0 if there are none,
// and whether it gets fewer calls for being slow.
func (r *Replica) Latency() (typical time.Duration, slow bool) {
	r.speed.mu.Lock()
	defer r.speed.mu.Unlock()
	if r.speed.estimate.calls == 0 {
		return 0, false
	}
	return time.Duration(math.Round(math.Exp(r.speed.estimate.mean))), r.speed.slow()
}

// ForgetLatency lets a replica that has been out of use start afresh.
func (r *Replica) ForgetLatency() {
	r.speed.mu.Lock()
	defer r.speed.mu.Unlock()
	r.speed.forget()
}

// Observe takes the latency of a call to r. One that was cut short, by a timeout
// or by its caller, would have taken longer. Failures should be left out, since they are often quick.
func (p *Pool) Observe(r *Replica, now int64, latency time.Duration, cutShort bool) {
	r.speed.observe(now, latency, cutShort)
	if now < p.judgeAt.Load() || !p.judging.TryLock() {
		return
	}
	defer p.judging.Unlock()
	p.judgeAt.Store(now + int64(judgeEvery))
	usual := p.usual(now)
	for _, replica := range p.Replicas() {
		replica.speed.judge(usual)
	}
}

// usual returns the latency to judge replicas by: a third of the way from the fastest, so that
// neither one that is oddly fast, nor several that are slow, set the measure.
func (p *Pool) usual(now int64) *estimate {
	p.estimates = p.estimates[:0]
	for _, r := range p.Replicas() {
		r.speed.mu.Lock()
		e := r.speed.estimate
		r.speed.mu.Unlock()
		current := time.Duration(now-e.last) < staleAfter || r.speed.slow() // a slow one gets few calls
		if e.calls >= leastCalls && current {
			p.estimates = append(p.estimates, e)
		}
	}
	if len(p.estimates) == 0 {
		return nil
	}
	slices.SortFunc(p.estimates, func(a, b estimate) int { return cmp.Compare(a.mean, b.mean) })
	return &p.estimates[(len(p.estimates)-1)/3]
}
