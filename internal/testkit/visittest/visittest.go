// Package visittest sends a crowd of visitors to a site behind a waiting room, and counts the visits that finish.
// It runs the real middleware, and is meant for fake time.
package visittest

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// A Sale is a spell of ordinary traffic and then a surge. Zero fields have the defaults given.
type Sale struct {
	Instances int // 1
	// Skew is how far apart the instances' clocks are, for the waiting room.
	Skew time.Duration
	// Workers serve the requests of all instances, first come first served; 10.
	Workers int
	// Latency is a step's mean cost; 200ms.
	Latency time.Duration
	// Steps is the length of a visit; 5.
	Steps int
	// Pause is the mean time between a visit's steps; 2s.
	Pause time.Duration
	// Uneven makes some steps cost up to ten times as much as others, and some pauses five times as long.
	Uneven bool
	// Load is the surge's arrivals as a multiple of the capacity; 10. Before it, they are a third of the capacity.
	Load float64
	// Surge is how long that lasts; 2m.
	Surge time.Duration
	// Lost is how many of the workers stop halfway through it. Completed takes no account of that.
	Lost int
	// Cold leaves out the ordinary traffic.
	Cold bool
	// Patience is how long a visitor waits to be admitted, on average; 20s.
	Patience time.Duration
	// Reloaders is the share of visitors who ask five times a second while they wait, whatever they are told.
	Reloaders float64
	// Replay makes them keep sending the first cookie that they got.
	Replay bool
	// FixedMax gives each bulkhead its share of the workers as its max, in place of auto.
	FixedMax bool
	// Below puts the bulkhead in a service below the guard that has the waiting room.
	Below bool
	// Front, if set, stands in front of the site in place of Fusebox. It is called for each instance.
	Front func(site http.Handler) http.Handler
	Seed  uint64
}

// A Result counts the visitors who came during the surge.
type Result struct {
	// Completed is the visits that finished, of the most that the workers could have served. It leaves out
	// the length of one visit at the start of the surge, when none of the surge's could finish.
	Completed float64
	// Finished is the share of the visits that began and did not break off. It covers the whole surge.
	Finished float64
	// Gain is how much more often a reloader got in than the others did.
	Gain float64
	// Overtaken is the share of admitted visitors who were admitted after somebody who came over 3 s later.
	Overtaken float64
	// Begun counts visits, and Waited the visitors who were told to wait, also before the surge.
	Begun, Waited int
}

// A visitor is one person's story.
type visitor struct {
	random   *rand.Rand
	reloads  bool
	replays  bool
	cookie   string
	waited   bool
	arrived  time.Time
	admitted time.Time
	finished time.Time
}

func (s *Sale) fillDefaults() {
	orDefault(&s.Instances, 1)
	orDefault(&s.Workers, 10)
	orDefault(&s.Latency, 200*time.Millisecond)
	orDefault(&s.Steps, 5)
	orDefault(&s.Pause, 2*time.Second)
	orDefault(&s.Load, 10)
	orDefault(&s.Surge, 2*time.Minute)
	orDefault(&s.Patience, 20*time.Second)
}

func orDefault[T comparable](field *T, value T) {
	if *field == *new(T) {
		*field = value
	}
}

// Run plays the sale to its end.
func (s Sale) Run() (Result, error) {
	s.fillDefaults()
	random := rand.New(rand.NewPCG(s.Seed, 1))
	site, err := s.open(random)
	if err != nil {
		return Result{}, err
	}
	defer site.close()

	capacity := float64(s.Workers) / s.Latency.Seconds() / float64(s.Steps)
	length := time.Duration(s.Steps)*s.Latency + time.Duration(s.Steps-1)*s.Pause
	start := time.Now()
	if !s.Cold {
		start = start.Add(2 * length)
	}
	end := start.Add(s.Surge)
	var all []*visitor
	var visits sync.WaitGroup
	for range s.Lost {
		visits.Go(func() {
			time.Sleep(time.Until(end) - s.Surge/2)
			site.busy <- struct{}{}
		})
	}
	for now := time.Now(); now.Before(end); now = time.Now() {
		v := &visitor{random: rand.New(rand.NewPCG(s.Seed, random.Uint64())), arrived: now}
		v.reloads = random.Float64() < s.Reloaders
		v.replays = v.reloads && s.Replay
		all = append(all, v)
		visits.Go(func() { s.visit(v, site, end) })
		rate := capacity * s.Load
		if now.Before(start) {
			rate = capacity / 3
		}
		time.Sleep(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
	}
	visits.Wait()
	result := count(all, start)
	for _, v := range all {
		if v.finished.After(start.Add(length)) && v.finished.Before(end) {
			result.Completed += 1 / (capacity * (s.Surge - length).Seconds())
		}
	}
	return result, nil
}

// visit waits to be admitted, but not past the end of the sale, and then takes the steps until one fails.
func (s *Sale) visit(v *visitor, site *site, end time.Time) {
	givesUp := v.arrived.Add(spread(v.random, s.Patience))
	for {
		sent := time.Now()
		res := site.get(v, 0)
		if res.status == http.StatusOK {
			v.admitted = sent
			break
		}
		if res.header.Get("Fusebox-Reason") != "waiting" {
			return
		}
		v.waited = true
		seconds, _ := strconv.Atoi(res.header.Get("Retry-After"))
		pause := time.Duration(seconds) * time.Second
		if v.reloads {
			pause = 200 * time.Millisecond
		}
		time.Sleep(pause + spread(v.random, 20*time.Millisecond))
		if now := time.Now(); now.After(givesUp) || now.After(end) {
			return
		}
	}
	for step := 1; step < s.Steps; step++ {
		time.Sleep(spread(v.random, site.pauses[step-1]))
		if site.get(v, step).status != http.StatusOK {
			return
		}
	}
	v.finished = time.Now()
}

// spread returns from a half to one and a half times the mean.
func spread(random *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration((0.5 + random.Float64()) * float64(mean))
}

// count works out all but Completed, from the visitors in order of arrival.
func count(all []*visitor, start time.Time) (r Result) {
	type kind struct{ came, admitted float64 }
	var reloaders, others kind
	var admitted []*visitor
	for _, v := range all {
		if v.waited {
			r.Waited++
		}
		if v.arrived.Before(start) {
			continue
		}
		k := &others
		if v.reloads {
			k = &reloaders
		}
		k.came++
		if !v.admitted.IsZero() {
			k.admitted++
			admitted = append(admitted, v)
		}
		if !v.finished.IsZero() {
			r.Finished++
		}
	}
	r.Begun = len(admitted)
	r.Finished /= float64(max(r.Begun, 1))
	r.Overtaken = float64(overtaken(admitted)) / float64(max(r.Begun, 1))
	if reloaders.came > 0 {
		r.Gain = reloaders.admitted / reloaders.came / (others.admitted / others.came)
	}
	return r
}

func overtaken(admitted []*visitor) (n int) {
	const tolerance = 3 * time.Second
	var earliest time.Time // the first admission among those who came much later
	later := len(admitted)
	for i := len(admitted) - 1; i >= 0; i-- {
		v := admitted[i]
		for ; admitted[later-1].arrived.Sub(v.arrived) > tolerance; later-- {
			if at := admitted[later-1].admitted; earliest.IsZero() || at.Before(earliest) {
				earliest = at
			}
		}
		if !earliest.IsZero() && earliest.Before(v.admitted) {
			n++
		}
	}
	return n
}
