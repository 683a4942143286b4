package admission

import (
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
)

func perMonth(n int64) Rate { return Rate{N: n, Per: 30 * 24 * time.Hour, Monthly: true} }

// setDown is an outage as the store reports it.
func (f *trio) setDown(down bool) {
	f.redis.down.Store(down)
	for _, l := range f.limits {
		l.Fleet.SetAvailable(!down)
	}
}

// eachPasses makes calls on each instance in turn.
func (f *trio) eachPasses(calls int) (admitted int64) {
	for range calls {
		admitted += f.passes(0, 1) + f.passes(1, 1) + f.passes(2, 1)
	}
	return admitted
}

func longRules(n int64) map[string]Rule {
	return map[string]Rule{
		"month":          {Rate: perMonth(n), Algorithm: "fixed-window"},
		"token-bucket":   {Rate: perYear(n)},
		"sliding-window": {Rate: perYear(n), Algorithm: "sliding-window"},
		"sliding-log":    {Rate: perYear(n), Algorithm: "sliding-log"},
	}
}

func TestAnOutageDividesWhatAKeyHadLeft(t *testing.T) {
	rules := longRules(900)
	rules["an hour"] = Rule{Rate: Rate{N: 900, Per: time.Hour}}
	for name, rule := range rules {
		onThree(t, rule, func(t *testing.T, f *trio) {
			f.eachPasses(200)
			f.setDown(true)
			between(t, name+", in the first outage", f.eachPasses(50), 150, 150)
			f.setDown(false)
			time.Sleep(2 * payEvery)
			f.eachPasses(1)
			f.setDown(true)
			between(t, name+", in the second", f.eachPasses(300), 144, 147)
			f.setDown(false)
			time.Sleep(2 * payEvery)
			f.eachPasses(300)
			between(t, name+", spent in all", f.spent(), 900, 900)
		})
	}
}

func TestARefusedKeyStaysRefusedUntilTheTimeThatRedisGave(t *testing.T) {
	onThree(t, Rule{Rate: Rate{N: 6, Per: 10 * time.Minute}, Algorithm: "sliding-log"}, func(t *testing.T, f *trio) {
		f.eachPasses(3)
		time.Sleep(4 * time.Minute)
		f.setDown(true)
		if r := f.call(0, Request{}); r.OK || r.Quota.RetryAfter != 6*time.Minute {
			t.Errorf("got %+v", r)
		}
		time.Sleep(6*time.Minute - time.Second)
		between(t, "admitted just before", f.eachPasses(5), 0, 0)
		time.Sleep(time.Second)
		between(t, "admitted then", f.eachPasses(5), 6, 6)
	})
}

func TestAnUnknownKeyGetsTwoPercentOfALongQuotaEachMinute(t *testing.T) {
	for name, rule := range longRules(1000) {
		onThree(t, rule, func(t *testing.T, f *trio) {
			f.setDown(true)
			between(t, name+", at once", f.passes(0, 400), 20, 20)
			if wait := f.call(0, Request{}).Quota.RetryAfter; wait > time.Minute {
				t.Errorf("%s: told to wait %v", name, wait)
			}
			time.Sleep(3 * time.Minute)
			between(t, name+", three minutes on", f.passes(0, 400), 60, 60)
			time.Sleep(time.Hour)
			between(t, name+", the rest of its share", f.passes(0, 400), 253, 253)
		})
	}
	onThree(t, Rule{Rate: perMonth(1000), Algorithm: "fixed-window"}, func(t *testing.T, f *trio) {
		f.setDown(true)
		if !f.call(0, Request{Cost: 100}).OK || f.call(0, Request{Cost: 100}).OK {
			t.Error("a call that costs more than 2% should pass once")
		}
	})
}

func TestOldNewsOfAKeyOnlyLowersItsRation(t *testing.T) {
	onThree(t, Rule{Rate: perMonth(1000), Algorithm: "fixed-window"}, func(t *testing.T, f *trio) {
		f.passes(0, 1)
		f.passes(1, 969)
		time.Sleep(time.Hour)
		f.setDown(true)
		between(t, "admitted where it had spent little", f.passes(0, 400), 20, 20)
		between(t, "admitted where it had 30 left", f.passes(1, 400), 10, 10)
	})
}

func TestAFloodOfOtherKeysDoesNotPushOutASpentOne(t *testing.T) {
	var s knownShard
	spec := limit.NewSpec(limit.Rule{Kind: limit.FixedWindow, N: 1000, Burst: 1000, Per: time.Hour}, 0)
	const spentKeys, room = 1000, maxKnown / knownShards
	for key := range limit.Key(5 * room) {
		k := &knownCount{spec: spec, spent: 1, lasts: time.Hour}
		if key < spentKeys {
			k.spent = 999
		}
		s.add(countID{key: key}, k, 0)
	}
	for key := range limit.Key(spentKeys) {
		if s.counts[countID{key: key}] == nil {
			t.Fatalf("key %d was forgotten", key)
		}
	}
	between(t, "keys known", int64(len(s.counts)), room, room)
}
