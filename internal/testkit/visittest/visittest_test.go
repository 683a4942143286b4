package visittest

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"
)

func play(t *testing.T, s Sale) (r Result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var err error
		r, err = s.Run()
		if err != nil {
			t.Fatal(err)
		}
	})
	return r
}

func TestVisitsFinishAtTenTimesTheCapacity(t *testing.T) {
	const skew = 20 * time.Millisecond
	for name, s := range map[string]Sale{
		"max: auto":         {Reloaders: 0.1},
		"shed further down": {Below: true},
		"three instances":   {Instances: 3, Skew: skew, FixedMax: true, Workers: 24, Latency: 400 * time.Millisecond},
		"20 uneven steps":   {Steps: 20, Uneven: true, FixedMax: true, Surge: 4 * time.Minute},
		"replayed cookies":  {Instances: 2, Reloaders: 0.05, Replay: true, FixedMax: true, Surge: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			s.Patience = 6 * time.Second
			s.Surge = cmp.Or(s.Surge, 80*time.Second)
			if r := play(t, s); r.Completed < 0.85 || r.Finished < 0.99 || r.Gain > 1.5 {
				t.Errorf("%+v", r)
			}
		})
	}
}

func TestVisitsThatBeganFinishThoughTheLoadChanges(t *testing.T) {
	const latency = 300 * time.Millisecond
	for name, s := range map[string]Sale{
		"long pauses": {
			Seed: 2, Workers: 4, FixedMax: true, Uneven: true, Pause: 20 * time.Second, Surge: 6 * time.Minute,
		},
		"costly later steps":    {Seed: 1, Instances: 3, Workers: 15, Latency: latency, Uneven: true},
		"half the workers stop": {Instances: 3, Workers: 16, Latency: latency, Lost: 8},
	} {
		t.Run(name, func(t *testing.T) {
			s.Patience = 4 * time.Second
			s.Surge = cmp.Or(s.Surge, 70*time.Second)
			r := play(t, s)
			if r.Finished < 0.99 {
				t.Errorf("%+v", r)
			}
		})
	}
}

func TestOffPeakNobodyWaits(t *testing.T) {
	for seed := range uint64(6) {
		s := Sale{
			Seed: seed, Load: 0.5, Uneven: true, Workers: 30, Surge: time.Minute,
			Instances: 1 + int(seed%3), Steps: 3 + 3*int(seed), FixedMax: seed%2 == 0,
		}
		if r := play(t, s); r.Waited > 0 || r.Finished < 1 {
			t.Errorf("%+v: %+v", s, r)
		}
	}
}
