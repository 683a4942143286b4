package pool

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
)

const (
	rampUp = 10 * time.Second
	picks  = 20_000
)

func set(p *Pool, now int64, addresses ...string) {
	p.Set(addresses, now, func(*Replica) *breaker.Breaker {
		return breaker.New(breaker.Config{Window: time.Second, RampUp: rampUp}, now, func(breaker.Transition) {})
	})
}

func every(*Replica) bool { return true }

func only(addresses ...string) func(*Replica) bool {
	return func(r *Replica) bool { return slices.Contains(addresses, r.Address) }
}

// wantShares checks how picks are divided. Its margin is over eight standard deviations.
func wantShares(t *testing.T, p *Pool, now int64, usable func(*Replica) bool, want map[string]float64) {
	t.Helper()
	got := map[string]float64{}
	for range picks {
		got[p.Pick(now, usable).Address] += 1.0 / picks
	}
	for _, r := range p.Replicas() {
		share, wanted := got[r.Address], want[r.Address]
		if share < wanted-0.03 || share > wanted+0.03 || wanted == 0 && share > 0 {
			t.Errorf("%s got a share of %.3f, want %.3f", r.Address, share, wanted)
		}
	}
}

func TestNothingIsPickedUnlessAReplicaIsUsable(t *testing.T) {
	var p Pool
	if r := p.Pick(0, every); r != nil {
		t.Errorf("an empty pool gave %s", r.Address)
	}
	set(&p, 0, "a", "b")
	if r := p.Pick(0, only()); r != nil {
		t.Errorf("got %s, which is not usable", r.Address)
	}
}

func TestSetSortsDropsRepeatsAndKeepsTheReplicasThatStay(t *testing.T) {
	var p Pool
	set(&p, 0, "b", "a")
	before := p.Replicas()
	set(&p, 0, "c", "b", "c")
	after := p.Replicas()
	if len(after) != 2 || after[0] != before[1] || after[1].Address != "c" {
		t.Errorf("the replicas are %v", after)
	}
	if before[0].Address != "a" || before[1].Address != "b" {
		t.Error("Set changed a list that a call may still be reading")
	}
}

func TestIdleReplicasShareCallsEvenly(t *testing.T) {
	var p Pool
	set(&p, 0, "a", "b", "c", "d")
	wantShares(t, &p, 0, every, map[string]float64{"a": 0.25, "b": 0.25, "c": 0.25, "d": 0.25})
	wantShares(t, &p, 0, only("b", "d"), map[string]float64{"b": 0.5, "d": 0.5})
}

func TestTheFewSurvivorsOfALargePoolShareCallsEvenly(t *testing.T) {
	var p Pool
	var addresses []string
	for i := range 50 {
		addresses = append(addresses, fmt.Sprint(i))
	}
	set(&p, 0, addresses...)
	wantShares(t, &p, 0, only("10", "11"), map[string]float64{"10": 0.5, "11": 0.5})
}

func TestTheBusiestReplicaIsPickedOnlyIfNoOtherIsUsable(t *testing.T) {
	var p Pool
	set(&p, 0, "a", "b", "c")
	p.Replicas()[0].InFlight.Store(5)
	wantShares(t, &p, 0, every, map[string]float64{"b": 0.5, "c": 0.5})
	wantShares(t, &p, 0, only("a"), map[string]float64{"a": 1})
}

func TestAReplicaThatJoinsOthersRampsUp(t *testing.T) {
	var p Pool
	set(&p, 0, "old")
	set(&p, 0, "old", "new")
	wantShares(t, &p, 0, every, map[string]float64{"old": 1 / 1.1, "new": 0.1 / 1.1})
	wantShares(t, &p, 0, only("new"), map[string]float64{"new": 1})
	wantShares(t, &p, int64(rampUp), every, map[string]float64{"old": 0.5, "new": 0.5})
}

func TestReplicasThatReplaceAllOthersDoNotRampUp(t *testing.T) {
	var p Pool
	set(&p, 0, "old")
	set(&p, 0, "new")
	if p.Replicas()[0].Breaker.Ramping(0) {
		t.Error("it ramps up, though no other replica could take its calls")
	}
}
