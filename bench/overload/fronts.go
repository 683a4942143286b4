package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/priority"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/proxy"
)

const (
	criticalPath = "/pay"
	lowPath      = "/reviews"
)

// A front is one of the proxies compared. What build starts ends with ctx.
type front struct {
	name  string
	build func(ctx context.Context, upstream string, s settings) (http.Handler, error)
}

func allFronts() []front {
	return append(untunedFronts(), front{"failsafe-tuned", tunedFailsafeFront})
}

// untunedFronts are those that are told nothing about the service.
func untunedFronts() []front {
	return []front{
		{"none", func(_ context.Context, upstream string, _ settings) (http.Handler, error) { return plain(upstream) }},
		{"fusebox", fuseboxFront},
		{"failsafe", failsafeFront},
	}
}

func plain(upstream string) (http.Handler, error) {
	target, err := url.Parse(upstream)
	if err != nil {
		return nil, err
	}
	return &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: newTransport(),
		ErrorLog:  log.New(io.Discard, "", 0),
	}, nil
}

// fuseboxFront is the proxy of fusebox serve, with an automatic bulkhead and two priorities.
func fuseboxFront(ctx context.Context, upstream string, s settings) (http.Handler, error) {
	rule := &fusebox.Bulkhead{Max: fusebox.Auto}
	if s.tenants > 1 {
		rule.By = "query.tenant"
	}
	box, err := newBox(ctx, fusebox.Rules{Guards: map[string]fusebox.Policy{"service": {Bulkhead: rule}}})
	if err != nil {
		return nil, err
	}
	return proxy.New(box, section.Proxy{
		Upstreams: map[string]section.Upstream{"service": {URL: upstream, Guard: "service"}},
		Routes: []section.Route{
			{Match: criticalPath, Priority: fusebox.Critical, To: []string{"service"}},
			{Match: lowPath, Priority: fusebox.Low, To: []string{"service"}},
		},
	}, proxy.Options{Logger: quiet()})
}

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

// newBox returns a Box that is closed when ctx ends.
func newBox(ctx context.Context, rules fusebox.Rules) (*fusebox.Box, error) {
	box, err := fusebox.New(rules, &fusebox.Options{Logger: quiet()})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = box.Close() }) // it has no store that could fail
	return box, nil
}

// failsafeFront is httputil.ReverseProxy behind failsafe-go's adaptive limiter, with its defaults.
func failsafeFront(ctx context.Context, upstream string, _ settings) (http.Handler, error) {
	next, err := plain(upstream)
	return behindFailsafe(ctx, next, adaptivelimiter.NewBuilder[struct{}](), time.Second), err
}

// tunedFailsafeFront is told what Fusebox is not: the service's size and speed.
func tunedFailsafeFront(ctx context.Context, upstream string, s settings) (http.Handler, error) {
	size := uint(max(s.workers/s.instances, 1))
	tuned := adaptivelimiter.NewBuilder[struct{}]().
		WithLimits(1, 10*size, size).WithRecentWindow(2*s.latency, 20*s.latency, size).WithQueueing(1, 3)
	next, err := plain(upstream)
	return behindFailsafe(ctx, next, tuned, 2*s.latency), err
}

// behindFailsafe puts failsafe-go's adaptive limiter, with priorities, in front of next.
func behindFailsafe(
	ctx context.Context, next http.Handler, builder adaptivelimiter.Builder[struct{}], calibrate time.Duration,
) http.Handler {
	prioritizer := adaptivelimiter.NewPrioritizer()
	limiter := builder.BuildPrioritized(prioritizer)
	prioritizer.ScheduleCalibrations(ctx, calibrate)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		level := priority.Low
		if r.URL.Path == criticalPath {
			level = priority.VeryHigh
		}
		permit, err := limiter.AcquirePermitWithPriority(r.Context(), level)
		if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		defer permit.Record()
		next.ServeHTTP(w, r)
	})
}
