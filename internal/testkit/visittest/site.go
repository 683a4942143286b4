package visittest

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
)

// timeout is the only number in the rules, and how long a visitor waits for a response.
const timeout = 10 * time.Second

// A site is some instances in front of shared workers.
type site struct {
	boxes  []*fusebox.Box
	fronts []http.Handler
	busy   chan struct{}
	// These are by step.
	costs, pauses []time.Duration
}

// costHeader says for how long a request needs a worker.
const costHeader = "Cost"

func (s *Sale) open(random *rand.Rand) (*site, error) {
	site := &site{
		busy:   make(chan struct{}, s.Workers),
		costs:  s.shares(random, s.Steps, s.Latency, 10),
		pauses: s.shares(random, s.Steps-1, s.Pause, 5),
	}
	for i := range s.Instances {
		if s.Front != nil {
			site.fronts = append(site.fronts, s.Front(http.HandlerFunc(site.work)))
			continue
		}
		box, err := fusebox.New(s.rules(i), &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			site.close()
			return nil, err
		}
		site.boxes = append(site.boxes, box)
		entrance := box.Guard("site").Entrance()
		entrance.Keys = site.boxes[0].Guard("site").Entrance().Keys
		now, ahead := entrance.Now, int64(s.Skew)*int64(i)/int64(max(s.Instances-1, 1))
		entrance.Now = func() int64 { return now() + ahead }

		var handler http.Handler = http.HandlerFunc(site.work)
		if s.Below {
			handler = fusehttp.Middleware(box.Guard("below"), nil)(handler)
		}
		site.fronts = append(site.fronts, fusehttp.Middleware(box.Guard("site"), nil)(handler))
	}
	return site, nil
}

func (s *Sale) rules(instance int) fusebox.Rules {
	bulkhead := &fusebox.Bulkhead{Max: fusebox.Auto}
	if s.FixedMax {
		bulkhead.Max = fusebox.Capacity((s.Workers + instance) / s.Instances)
	}
	front := fusebox.Policy{Timeout: timeout, WaitingRoom: &fusebox.WaitingRoom{}}
	if s.Below {
		return fusebox.Rules{Guards: map[string]fusebox.Policy{"site": front, "below": {Bulkhead: bulkhead}}}
	}
	front.Bulkhead = bulkhead
	return fusebox.Rules{Guards: map[string]fusebox.Policy{"site": front}}
}

// shares returns n times with this mean. If the sale is uneven, one may be so many times another.
func (s *Sale) shares(random *rand.Rand, n int, mean time.Duration, most float64) []time.Duration {
	weights, sum := make([]float64, n), 0.0
	for i := range weights {
		weights[i] = 1
		if u := random.Float64(); s.Uneven {
			weights[i] += (most - 1) * u * u
		}
		sum += weights[i]
	}
	times := make([]time.Duration, n)
	for i, w := range weights {
		times[i] = time.Duration(w / sum * float64(n) * float64(mean))
	}
	return times
}

func (s *site) close() {
	for _, box := range s.boxes {
		_ = box.Close() // it has no store
	}
}

func (s *site) work(w http.ResponseWriter, r *http.Request) {
	select {
	case s.busy <- struct{}{}:
	case <-r.Context().Done():
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	cost, _ := time.ParseDuration(r.Header.Get(costHeader))
	time.Sleep(cost)
	<-s.busy
	w.WriteHeader(http.StatusOK)
}

// get sends one step of a visit to any instance.
func (s *site) get(v *visitor, step int) *response {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	r := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/"}, Header: http.Header{}, Body: http.NoBody}
	r.Header.Set(costHeader, spread(v.random, s.costs[step]).String())
	if v.cookie != "" {
		r.Header["Cookie"] = []string{v.cookie}
	}
	res := &response{header: http.Header{}}
	s.fronts[v.random.IntN(len(s.fronts))].ServeHTTP(res, r.WithContext(ctx))
	if ctx.Err() != nil {
		res.status = http.StatusGatewayTimeout
	}
	keepsOld := v.replays && v.cookie != "" && res.status != http.StatusOK
	if res.cookie != "" && !keepsOld {
		v.cookie = res.cookie
	}
	return res
}

type response struct {
	header http.Header
	status int
	cookie string
}

func (r *response) WriteHeader(status int) {
	r.status = status
	r.cookie, _, _ = strings.Cut(r.header.Get("Set-Cookie"), ";")
}

func (r *response) Header() http.Header         { return r.header }
func (r *response) Write(p []byte) (int, error) { return len(p), nil }
