package apptest

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	healthChecks  = 60 // before any user comes
	burstEvery    = 4 * time.Second
	clientDelay   = 2 * time.Second // how long a slow client takes
	clientTimeout = 30 * time.Second
)

// A Result counts the requests of a load.
type Result struct {
	Sent int
	// Lost counts those that did not get the app's 200, by path and by what they got instead.
	Lost map[string]int
}

// HealthyLoad sends the app at url a load that it has ample room for, but whose latency varies widely.
// Health checks come first. Then, for the given time, users send 60 requests a second at random, and
// every four seconds comes a burst of reports, slow uploads and slow downloads.
func HealthyLoad(ctx context.Context, url string, span time.Duration) Result {
	transport := &http.Transport{MaxIdleConnsPerHost: 1000}
	defer transport.CloseIdleConnections()
	l := &load{client: &http.Client{Transport: transport, Timeout: clientTimeout}, url: url, lost: map[string]int{}}
	for range healthChecks {
		l.send(ctx, "/healthz")
		time.Sleep(10 * time.Millisecond)
	}
	for path, rate := range map[string]float64{"/healthz": 2, "/item": 18, "/page": 40} {
		for at := rand.ExpFloat64() / rate; at < span.Seconds(); at += rand.ExpFloat64() / rate {
			l.sendAfter(ctx, time.Duration(at*float64(time.Second)), path)
		}
	}
	for at := time.Second; at < span; at += burstEvery {
		for path, count := range map[string]int{"/report": 20, "/upload": 20, "/download": 8} {
			for range count {
				l.sendAfter(ctx, at, path)
			}
		}
	}
	l.senders.Wait()
	return Result{l.sent, l.lost}
}

type load struct {
	client  *http.Client
	url     string
	senders sync.WaitGroup

	mu   sync.Mutex
	sent int
	lost map[string]int
}

func (l *load) sendAfter(ctx context.Context, delay time.Duration, path string) {
	l.senders.Go(func() {
		time.Sleep(delay)
		l.send(ctx, path)
	})
}

func (l *load) send(ctx context.Context, path string) {
	err := l.request(ctx, path)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent++
	if err != nil {
		l.lost[path+": "+err.Error()]++
	}
}

func (l *load) request(ctx context.Context, path string) error {
	method, body := http.MethodGet, io.Reader(http.NoBody)
	if path == "/upload" {
		method, body = http.MethodPost, io.MultiReader(strings.NewReader("first"), stall{}, strings.NewReader("last"))
	}
	req, err := http.NewRequestWithContext(ctx, method, l.url+path, body)
	if err != nil {
		return err
	}
	res, err := l.client.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if reason := res.Header.Get("Fusebox-Reason"); reason != "" || res.StatusCode != http.StatusOK {
		return fmt.Errorf("%d %s", res.StatusCode, reason)
	}
	if path == "/download" {
		time.Sleep(clientDelay)
	}
	_, err = io.Copy(io.Discard, res.Body)
	return err
}

// A stall is an empty reader that takes a slow client's time.
type stall struct{}

func (stall) Read([]byte) (int, error) {
	time.Sleep(clientDelay)
	return 0, io.EOF
}
