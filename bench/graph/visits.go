package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/priority"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/graphtest"
	"github.com/fusebox/fusebox/internal/testkit/visittest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// visits plays sales at ten times the capacity, in fake time only.
func visits(t *testing.T, s settings) {
	fmt.Println("\nVisits at 10x: completed, of the best possible; finished, of those begun; a reloader's gain")
	t.Setenv(roomSecret, rand.Text())
	fmt.Printf("%-34s", "")
	stacks := []string{"fusebox", "proxies", "fixed-max", "failsafe"}
	if s.only != "" {
		stacks = []string{s.only}
	}
	for _, stack := range stacks {
		fmt.Printf("%-26s", stack)
	}
	fmt.Println()
	for _, row := range []struct {
		title string
		sale  visittest.Sale
	}{
		{"5 steps, 1 instance", visittest.Sale{Steps: 5, Instances: 1}},
		{"5 steps", visittest.Sale{Steps: 5}},
		{"5 steps, clocks 1 s apart", visittest.Sale{Steps: 5, Skew: time.Second}},
		{"5 steps, shed further down", visittest.Sale{Steps: 5, Below: true}},
		{"3 uneven steps", visittest.Sale{Steps: 3, Uneven: true}},
		{"5 uneven steps", visittest.Sale{Steps: 5, Uneven: true}},
		{"20 uneven steps", visittest.Sale{Steps: 20, Uneven: true}},
		{"5 uneven steps, from a cold start", visittest.Sale{Steps: 5, Uneven: true, Cold: true}},
		{"5 uneven steps, pauses of 20 s", visittest.Sale{Steps: 5, Uneven: true, Pause: 20 * time.Second}},
	} {
		if !strings.Contains(row.title, s.row) {
			continue
		}
		fmt.Printf("%-34s", row.title)
		for _, stack := range stacks {
			synctest.Test(t, func(t *testing.T) { fmt.Printf("%-26s", playSale(t, s, row.sale, stack)) })
		}
		fmt.Println()
	}
}

func playSale(t *testing.T, s settings, sale visittest.Sale, stack string) string {
	if sale.Instances == 0 {
		sale.Instances = s.instances
	}
	sale.Skew = max(sale.Skew, s.skew)
	sale.Seed = s.seed
	sale.Workers = s.workers * sale.Instances
	sale.Latency = 3 * s.latency
	sale.Surge = time.Minute + time.Duration(sale.Steps)*(10*time.Second+cmp.Or(sale.Pause, 2*time.Second))
	sale.Patience = 10 * time.Second
	sale.Reloaders = 0.05
	sale.FixedMax = stack == "fixed-max"
	switch stack {
	case "proxies":
		if sale.Below || sale.Skew > s.skew {
			return "-"
		}
		network := graphtest.InMemory(t)
		sale.Front = func(site http.Handler) http.Handler { return throughProxy(t, network, site) }
		defer time.Sleep(time.Hour) // for the requests whose visitors have left
	case "failsafe":
		role := graphtest.Role{Workers: s.workers, Latency: sale.Latency}
		sale.Front = func(site http.Handler) http.Handler { return laterStepsFirst(limited(t, role, site)) }
	}
	r, err := sale.Run()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%.0f%%; %.1f%%; %.2fx", 100*r.Completed, 100*r.Finished, r.Gain)
}

const roomSecret = "GRAPH_ROOM_SECRET"

// throughProxy sends requests to the site over HTTP, through the proxy of fusebox serve.
func throughProxy(t *testing.T, network graphtest.Connections, site http.Handler) http.Handler {
	logs := slog.DiscardHandler
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"site": {
		Timeout:     10 * time.Second,
		Bulkhead:    &fusebox.Bulkhead{Max: fusebox.Auto},
		WaitingRoom: &fusebox.WaitingRoom{SecretEnv: roomSecret},
	}}})
	p, err := proxy.New(box, section.Proxy{
		Upstreams: map[string]section.Upstream{"site": {URL: network.Serve(site), Guard: "site"}},
		Routes:    []section.Route{{Match: "/", To: []string{"site"}}},
	}, proxy.Options{Logger: slog.New(logs)}.WithDial(network.DialContext))
	webtest.Must(t, err)
	address, err := url.Parse(network.Serve(p))
	webtest.Must(t, err)
	return &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(address) },
		Transport: network, ErrorLog: slog.NewLogLogger(logs, slog.LevelError),
	}
}

// laterStepsFirst gives failsafe-go a session, by which it serves visits that have begun before new ones.
func laterStepsFirst(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := priority.Low
		if r.Header["Cookie"] != nil {
			p = priority.High
		}
		w.Header().Set("Set-Cookie", "session=1")
		next.ServeHTTP(w, r.WithContext(priority.ContextWithLevel(r.Context(), p.RandomLevel())))
	})
}
