package demo

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"time"

	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
)

const (
	// shopperPatience is the longest that a shopper stays in the waiting room.
	shopperPatience = 3 * time.Second
	shopperPause    = 200 * time.Millisecond
)

// purchase is one shopper's visit. It counts as served if all its steps were, and as refused if it never got in.
func (s *shop) purchase(ctx context.Context, arrived time.Time) openloop.Stats {
	jar, _ := cookiejar.New(nil) // it fails only for options
	browser := &http.Client{Transport: s.client.Transport, Jar: jar, Timeout: customerTimeout}
	step := func(method, path string) (served bool, h http.Header) {
		req, err := http.NewRequestWithContext(ctx, method, s.urls["front"]+path, http.NoBody)
		if err != nil {
			return false, nil
		}
		res, err := browser.Do(req)
		if err != nil {
			return false, nil
		}
		defer res.Body.Close()
		_, err = io.Copy(io.Discard, res.Body)
		return err == nil && res.StatusCode == http.StatusOK, res.Header
	}

	leaves := arrived.Add(time.Second + rand.N(shopperPatience-time.Second))
	served, h := step(http.MethodGet, "/product")
	for httproom.TellsToWait(h) {
		again := time.Now().Add(httpguard.RetryAfter(h.Values))
		if again.After(leaves) || !openloop.SleepUntil(ctx, again) {
			return openloop.Stats{Sent: 1, Refused: 1}
		}
		served, h = step(http.MethodGet, "/product")
	}
	if !served {
		return openloop.Stats{Sent: 1}
	}
	for _, path := range []string{"/cart", "/pay"} {
		openloop.SleepUntil(ctx, time.Now().Add(shopperPause))
		if served, _ := step(http.MethodPost, path); !served {
			return openloop.Stats{Sent: 1, Broken: 1}
		}
	}
	return openloop.Stats{Sent: 1, Served: 1}
}
