package graphtest

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// Workers returns a service that works on n requests at once, in order of arrival, and also on those whose callers
// have left. The time for one has the given mean, and its logarithm has the standard deviation spread.
func Workers(n int, mean time.Duration, spread float64, seed uint64) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // a simulation
	free := make([]time.Time, n)
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		mu.Lock()
		work := time.Duration(float64(mean) * math.Exp(spread*random.NormFloat64()-spread*spread/2))
		next := slices.Index(free, slices.MinFunc(free, time.Time.Compare))
		end := time.Now().Add(max(time.Until(free[next]), 0) + work)
		free[next] = end
		mu.Unlock()
		time.Sleep(time.Until(end))
	})
}

// A caller is a service that needs calls to another, whose instances it takes in rotation.
// Like one that has a tracer, it copies its request's baggage to them.
type caller struct {
	transport  http.RoundTripper
	urls       []string
	calls      int
	sideBySide bool
	relays     bool
	sent       atomic.Int64
}

func (c *caller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var failure atomic.Pointer[http.Response]
	call := func() {
		url := c.urls[c.sent.Add(1)%int64(len(c.urls))]
		if res := get(r.Context(), c.transport, url, r.Header["Baggage"]); res.StatusCode != http.StatusOK {
			failure.Store(res)
		}
	}
	var calls sync.WaitGroup
	for range c.calls {
		if c.sideBySide {
			calls.Go(call)
		} else if failure.Load() == nil {
			call()
		}
	}
	calls.Wait()

	switch res := failure.Load(); {
	case res == nil:
	case c.relays:
		for name, values := range res.Header {
			if strings.HasPrefix(name, "Fusebox-") {
				w.Header()[name] = values
			}
		}
		w.WriteHeader(res.StatusCode)
	default:
		w.WriteHeader(http.StatusInternalServerError)
	}
}

// get returns a response whose body has been read. A 502 stands for an error.
func get(ctx context.Context, transport http.RoundTripper, url string, baggage []string) *http.Response {
	failure := &http.Response{StatusCode: http.StatusBadGateway}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return failure
	}
	if baggage != nil {
		r.Header["Baggage"] = baggage
	}
	res, err := transport.RoundTrip(r)
	if err != nil {
		return failure
	}
	defer res.Body.Close()
	if _, err := io.Copy(io.Discard, res.Body); err != nil {
		return failure
	}
	return res
}

// A skewed transport makes the members that it sends look as if the sender's clock were ahead.
type skewed struct {
	http.RoundTripper
	ahead time.Duration
}

func (s skewed) RoundTrip(r *http.Request) (*http.Response, error) {
	value, _ := httpguard.FindMember(r.Header)
	if m, ok := chain.ParseMember(value, time.Now()); ok && s.ahead != 0 {
		m.Began = m.Began.Add(s.ahead)
		r = r.Clone(r.Context())
		httpguard.ReplaceMember(r.Header, m.String())
	}
	return s.RoundTripper.RoundTrip(r)
}
