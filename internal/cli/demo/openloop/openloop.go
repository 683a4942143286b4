// Package openloop sends HTTP requests on a schedule, whether or not earlier ones have had a
// response, as real users do. Latency counts from the scheduled time, so a sender that falls
// behind cannot hide a delay.
package openloop

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A Flow is one kind of request, at a steady rate.
type Flow struct {
	Client      *http.Client
	Method, URL string
	Rate        float64       // requests a second
	Random      bool          // as a Poisson process, rather than evenly spaced
	Deadline    time.Duration // after which a sender hangs up
	// Visit, if set, takes the place of each request. Its latency is not measured.
	Visit func(ctx context.Context, due time.Time) Stats
}

// Stats counts the outcomes of some requests. Those counted only in Sent failed or timed out.
type Stats struct {
	Sent      int
	Served    int // 200 OK
	Fallbacks int // 200 OK, with a Fusebox-Reason or an Age
	Refused   int // 429 or 503
	Broken    int // visits that began and did not finish

	latencies []time.Duration // of those served
}

// Add counts o's requests too.
func (t *Stats) Add(o Stats) {
	t.Sent += o.Sent
	t.Served += o.Served
	t.Fallbacks += o.Fallbacks
	t.Refused += o.Refused
	t.Broken += o.Broken
	t.latencies = append(t.latencies, o.latencies...)
}

// Latency is the time within which the given share of the served requests completed, or 0 if none was served.
func (t *Stats) Latency(share float64) time.Duration {
	if len(t.latencies) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(t.latencies))[int(math.Ceil(share*float64(len(t.latencies))))-1]
}

// Run sends requests from start for the given span, and returns when all are over or ctx ends.
func (f *Flow) Run(ctx context.Context, start time.Time, span time.Duration) Stats {
	var (
		mu      sync.Mutex
		total   Stats
		senders sync.WaitGroup
	)
	for n := 0.0; n < f.Rate*span.Seconds(); n += f.gap() {
		due := start.Add(time.Duration(n / f.Rate * float64(time.Second)))
		if !SleepUntil(ctx, due) {
			break
		}
		senders.Go(func() {
			one := f.send(ctx, due)
			mu.Lock()
			defer mu.Unlock()
			total.Add(one)
		})
	}
	senders.Wait()
	return total
}

func (f *Flow) gap() float64 {
	if f.Random {
		return rand.ExpFloat64()
	}
	return 1
}

func (f *Flow) send(ctx context.Context, due time.Time) Stats {
	if f.Visit != nil {
		return f.Visit(ctx, due)
	}
	ctx, cancel := context.WithDeadline(ctx, due.Add(f.Deadline))
	defer cancel()
	t := Stats{Sent: 1}
	req, err := http.NewRequestWithContext(ctx, f.Method, f.URL, http.NoBody)
	if err != nil {
		return t
	}
	res, err := f.Client.Do(req)
	if err != nil {
		return t
	}
	defer res.Body.Close()
	_, err = io.Copy(io.Discard, res.Body)
	switch status := res.StatusCode; {
	case err != nil:
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		t.Refused++
	case status == http.StatusOK && res.Header.Get("Fusebox-Reason")+res.Header.Get("Age") != "":
		t.Fallbacks++
	case status == http.StatusOK:
		t.Served, t.latencies = 1, []time.Duration{time.Since(due)}
	}
	return t
}

// SleepUntil waits for the time to come, and reports false if ctx has ended.
func SleepUntil(ctx context.Context, t time.Time) bool {
	select {
	case <-time.After(time.Until(t)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
