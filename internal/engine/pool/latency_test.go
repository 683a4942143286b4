package pool

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
)

const ms = time.Millisecond

// A trial sends a pool 30 calls a second, in fake time.
type trial struct {
	Pool
	now     int64
	unused  string // the address of a replica that gets no calls
	wasSlow []string
}

func newTrial(replicas int) *trial {
	p := new(trial)
	var addresses []string
	for i := range replicas {
		addresses = append(addresses, strconv.Itoa(i))
	}
	p.Set(addresses, 0, func(*Replica) *breaker.Breaker {
		return breaker.New(breaker.Config{Consecutive: 5}, 0, func(breaker.Transition) {})
	})
	return p
}

// run returns the share of the calls that the first replica got.
func (p *trial) run(span time.Duration, latency func(address string) time.Duration) float64 {
	calls, first := int(30*span.Seconds()), 0
	for range calls {
		p.now += int64(time.Second / 30)
		r := p.Pick(p.now, func(r *Replica) bool { return r.Address != p.unused })
		p.Observe(r, p.now, latency(r.Address), false)
		if r.Address == "0" {
			first++
		}
		p.wasSlow = append(p.wasSlow, p.slow()...)
	}
	return float64(first) / float64(calls)
}

func (p *trial) slow() (addresses []string) {
	for _, r := range p.Replicas() {
		if _, slow := r.Latency(); slow {
			addresses = append(addresses, r.Address)
		}
	}
	return addresses
}

func (p *trial) wantSlow(t *testing.T, addresses ...string) {
	t.Helper()
	if !slices.Equal(p.slow(), addresses) {
		t.Errorf("the slow replicas are %v, want %v", p.slow(), addresses)
	}
}

func firstTakes(first, others time.Duration) func(string) time.Duration {
	return func(address string) time.Duration {
		if address == "0" {
			return first
		}
		return others
	}
}

func TestASlowReplicaGetsFewerCallsUntilItRecovers(t *testing.T) {
	p := newTrial(3)
	p.run(time.Minute, firstTakes(10*ms, 10*ms))
	p.run(6*time.Second, firstTakes(400*ms, 10*ms))
	p.wantSlow(t, "0")
	if share := p.run(5*time.Minute, firstTakes(400*ms, 10*ms)); share < 0.01 || share > 0.05 {
		t.Errorf("the slow replica got %.3f of the calls", share)
	}

	p.run(45*time.Second, firstTakes(10*ms, 10*ms))
	p.wantSlow(t)
	if share := p.run(time.Minute, firstTakes(10*ms, 10*ms)); share < 0.25 {
		t.Errorf("after its recovery it got %.3f of the calls", share)
	}
	if typical, _ := p.Replicas()[0].Latency(); typical != 10*ms {
		t.Errorf("its latency is %v: it did not start afresh", typical)
	}
}

func TestSlowMeansTwiceAsLongAndFiveMillisecondsLonger(t *testing.T) {
	for _, c := range []struct {
		replicas      int
		first, others time.Duration
		slow          []string
	}{
		{3, 19 * ms, 10 * ms, nil},
		{3, 21 * ms, 10 * ms, []string{"0"}},
		{3, 5 * ms, ms, nil},
		{2, 7 * ms, ms, []string{"0"}},
		{1, time.Second, 0, nil},
		{3, 10 * ms, 400 * ms, []string{"1", "2"}},
		{10, ms, 400 * ms, nil}, // the odd one is the first
	} {
		p := newTrial(c.replicas)
		p.run(time.Minute, firstTakes(c.first, c.others))
		p.wantSlow(t, c.slow...)
	}
}

func TestReplicasThatAreAlikeAreNeverSlow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	mix := func(slowShare float64) func(string) time.Duration {
		return func(string) time.Duration {
			if random.Float64() < slowShare {
				return 2 * time.Second
			}
			return 2 * ms
		}
	}
	wide := func(string) time.Duration { return time.Duration(float64(50*ms) * math.Exp(random.NormFloat64())) }
	for _, replicas := range []int{2, 3, 10} {
		p := newTrial(replicas)
		for _, latency := range []func(string) time.Duration{mix(0), wide, mix(0.03), mix(0.5), mix(0), mix(1)} {
			p.run(2*time.Minute, latency)
		}
		if len(p.wasSlow) > 0 {
			t.Errorf("of %d replicas, one was taken for slow during %d calls", replicas, len(p.wasSlow))
		}
	}
}

func TestAReplicaThatIsOutOfUseIsNoMeasureForTheOthers(t *testing.T) {
	p := newTrial(3)
	p.run(time.Minute, firstTakes(10*ms, 10*ms))
	p.unused = "0"
	p.run(2*staleAfter, firstTakes(0, 400*ms))
	p.wantSlow(t)
}

func TestACallThatWasCutShortCanOnlyRaiseTheLatency(t *testing.T) {
	p := newTrial(1)
	r := p.Replicas()[0]
	p.Observe(r, 0, 10*ms, false)
	p.Observe(r, 0, ms, true)
	p.Observe(r, 0, 40*ms, true)
	if typical, _ := r.Latency(); typical != 20*ms {
		t.Errorf("the latency is %v, want the geometric mean of 10 and 40 ms", typical)
	}
}
