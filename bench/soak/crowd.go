//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"strconv"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	// steps is the number of requests in a visit, and of parts in a page.
	steps = 3
	// capacity is how many visits, and how many pages, the workers can serve in a second.
	capacity      = float64(workerCount*time.Second/workTime) / steps
	offPeak, peak = capacity / 2, capacity * 3
	// criticalEvery is how many visits and pages come with each critical request.
	criticalEvery = 30
	surgeLength   = 15 * time.Second
	surgeEvery    = time.Minute
	patience      = 15 * time.Second // of a visitor in the waiting room
)

// A crowd sends visits and pages at random times, however slow the responses are.
type crowd struct {
	fleet   *fleet
	present sync.WaitGroup

	mu sync.Mutex
	// outcomes counts the requests by path.
	outcomes                   map[string]map[string]int
	begun, finished, afterWait int // visits
	partsServed                int
	limiting                   map[string]string // the evidence of each guard that was seen to limit
}

func newCrowd(f *fleet) *crowd {
	return &crowd{fleet: f, outcomes: map[string]map[string]int{}, limiting: map[string]string{}}
}

// surge has a surge in the middle of each minute or so, and returns when everybody has left.
func (c *crowd) surge(ctx context.Context, length time.Duration) {
	surges := max(length/surgeEvery, 1)
	calm := (length/surges - surgeLength) / 2
	for range surges {
		c.arrive(ctx, offPeak, calm)
		c.present.Go(func() { c.watchLimits(ctx) })
		c.arrive(ctx, peak, surgeLength)
		c.arrive(ctx, offPeak, calm)
	}
	c.present.Wait()
}

func (c *crowd) arrive(ctx context.Context, perSecond float64, length time.Duration) {
	due := time.Now()
	for n, end := 0, due.Add(length); due.Before(end) && pause(ctx, time.Until(due)); n++ {
		c.present.Go(func() { c.visit(ctx) })
		c.present.Go(func() { c.get(c.fleet.client, "/page") })
		if n%criticalEvery == 0 {
			c.present.Go(func() { c.get(c.fleet.client, "/callback") })
			c.present.Go(func() { c.get(c.fleet.client, "/vital-page") })
		}
		due = due.Add(time.Duration(rand.ExpFloat64() / perSecond * float64(time.Second)))
	}
}

// fetch asks any proxy, and asks another if that one is killed meanwhile.
func (f *fleet) fetch(client *http.Client, path string, header http.Header) response {
	for {
		p := f.anyProxy()
		if res := do(client, http.MethodGet, "http://"+p.listen+path, "", header.Clone()); res.err == nil || !p.killed.Load() {
			return res
		}
	}
}

func (c *crowd) get(client *http.Client, path string) response {
	res := c.fleet.fetch(client, path, http.Header{})
	parts, _ := strconv.Atoi(res.header.Get(partsHeader)) // other responses have used none
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outcomes[path] == nil {
		c.outcomes[path] = map[string]int{}
	}
	c.outcomes[path][res.outcome]++
	c.partsServed += parts
	return res
}

// partsHeader says how many of a page's parts were served.
const partsHeader = "X-Parts"

// servePage is a service without Fusebox. It passes baggage on, and gives up at the first part that it cannot get.
func (f *fleet) servePage(w http.ResponseWriter, r *http.Request) {
	for part := range steps {
		if res := f.fetch(f.client, "/part", http.Header{"Baggage": r.Header["Baggage"]}); res.outcome != "200" {
			w.Header()["Fusebox-Reason"] = res.header["Fusebox-Reason"]
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set(partsHeader, strconv.Itoa(part+1))
	}
}

// visit acts as a browser does: it keeps cookies, and comes back when it is told to.
func (c *crowd) visit(ctx context.Context) {
	browser := *c.fleet.client
	browser.Jar, _ = cookiejar.New(nil) // which never fails
	leave, waited := time.Now().Add(patience), false
	res := c.get(&browser, "/site")
	for ; res.outcome == "waiting"; res = c.get(&browser, "/site") {
		seconds, err := strconv.Atoi(res.header.Get("Retry-After"))
		wait := time.Duration(seconds) * time.Second
		if err != nil || wait > time.Until(leave) || !pause(ctx, wait) {
			return
		}
		waited = true
	}
	for step := 1; step < steps && res.outcome == "200" && pause(ctx, jitter(thinkTime)); step++ {
		res = c.get(&browser, "/site")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begun++
	if res.outcome == "200" {
		c.finished++
		if waited {
			c.afterWait++
		}
	}
}

// watchLimits notes which adaptive limits act during a surge.
func (c *crowd) watchLimits(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, surgeLength)
	defer cancel()
	for pause(ctx, time.Second) {
		status, _ := c.fleet.anyProxy().status() // a proxy that has just been killed lists no guard
		c.mu.Lock()
		for _, g := range status.Guards {
			if g.Bulkhead.State == fusebox.Limiting {
				c.limiting[g.Name] = g.Bulkhead.Evidence
			}
		}
		c.mu.Unlock()
	}
}

func (c *crowd) checkPriorities() (string, error) {
	var errs []error
	for guard, path := range map[string]string{"site": "/callback", "parts": "/vital-page"} {
		if _, seen := c.limiting[guard]; !seen {
			errs = append(errs, fmt.Errorf("the guard %s never limited", guard))
		}
		if outcomes := c.outcomes[path]; outcomes["200"] == 0 || outcomes["200"] < total(outcomes) {
			errs = append(errs, fmt.Errorf("%s got %v", path, outcomes))
		}
	}
	served := c.outcomes["/callback"]["200"] + c.outcomes["/vital-page"]["200"]
	return fmt.Sprintf("all %d; %s", served, c.limiting["parts"]), errors.Join(errs...)
}

// checkPages compares the parts that were wasted with the pages that were shed. Shedding at random
// at this overload would waste 0.6 parts for each. Without propagate it is about 0.4, and with it under 0.3.
func (c *crowd) checkPages() (string, error) {
	pages := c.outcomes["/page"]
	whole := pages["200"] + c.outcomes["/vital-page"]["200"]
	wasted := c.partsServed - steps*whole
	detail := fmt.Sprintf("pages got %v, and %d of %d parts were wasted", pages, wasted, c.partsServed)
	if pages["full"] == 0 || wasted > pages["full"]*35/100 {
		return "", errors.New(detail)
	}
	return detail, nil
}

func (c *crowd) checkVisits() (string, error) {
	detail := fmt.Sprintf("%d of %d visits finished, %d of them after waiting; requests got %v", c.finished, c.begun, c.afterWait, c.outcomes["/site"])
	if c.afterWait == 0 || c.finished < c.begun*99/100 {
		return "", errors.New(detail)
	}
	return detail, nil
}
