// Package otelnode tests that baggage crosses a Node service, given only OpenTelemetry's own HTTP instrumentation.
package otelnode

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/apptest"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// startNode installs the locked packages in a folder of the test's, and runs service.js there.
func startNode(t *testing.T, next string) string {
	t.Helper()
	node, npm, dir := testtool.Need(t, "node"), testtool.Need(t, "npm"), t.TempDir()
	for _, name := range []string{"package.json", "package-lock.json", "service.js"} {
		text, err := os.ReadFile(name)
		webtest.Must(t, err)
		webtest.Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	install := exec.CommandContext(t.Context(), npm, "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund")
	install.Dir = dir
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("npm ci: %v\n%s", err, output)
	}
	address := testtool.FreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	stop, err := apptest.Server{Address: address, Command: []string{node, "service.js", port, next}}.Start(t.Context(), dir)
	webtest.Must(t, err)
	t.Cleanup(func() { t.Log(stop()) })
	return "http://" + address
}

func startProxy(t *testing.T, guard, upstream, routes string) (string, *fusebox.Box) {
	t.Helper()
	const rules = "guards: {g: %s}\nproxy: {upstreams: {app: {url: %q, guard: g}}, routes: [%s]}"
	file, err := config.Parse("fusebox.yaml", fmt.Appendf(nil, rules, guard, upstream, routes))
	webtest.Must(t, err)
	box := webtest.NewBox(t, file.Rules)
	p, err := proxy.New(box, *file.Proxy, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	return webtest.Serve(t, p.ServeHTTP), box
}

func TestAPriorityCrossesANodeServiceBetweenTwoProxies(t *testing.T) {
	var served atomic.Int64
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	defer open()
	stock := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		<-gate
		fmt.Fprintf(w, "%d: %s", served.Add(1), r.Header.Get("Baggage"))
	})
	inner, box := startProxy(t, "{bulkhead: {max: 1, queue: 9}, inherit_from: 127.0.0.1}", stock, "{match: /, to: app}")
	edge, _ := startProxy(t, "{propagate: true}", startNode(t, inner),
		"{match: /pay, priority: critical, to: app}, {match: /reviews, priority: low, to: app}, {match: /, to: app}")

	// OpenTelemetry unescapes a key, and of two members with one key it keeps the last.
	claim := chain.Member{Priority: int(fusebox.Critical), Began: time.Now()}.String()
	forged := "Baggage: user=7, fusebox=" + claim + ", %66usebox=" + claim
	requests := []struct{ path, want string }{
		{"/", "1: fusebox=1.1."}, // takes the one slot
		{"/reviews", "4: fusebox=1.0."},
		{"/", "3: fusebox=1.1."},
		{"/pay", "2: fusebox=1.3."},
	}
	client := webtest.Client(t, false)
	results := make([]webtest.Result, len(requests))
	var sent sync.WaitGroup
	for i, r := range requests {
		sent.Go(func() { results[i] = webtest.Get(client, edge+r.path, forged) })
		webtest.Eventually(t, "the inner proxy has the request", func() bool {
			b := webtest.Status(box, "g").Bulkhead
			return b.InUse == 1 && b.Queued == i
		})
	}
	open()
	sent.Wait()
	for i, r := range requests {
		if got := results[i].Want(t, http.StatusOK, r.want).Text; !strings.HasSuffix(got, ".0.0,user=7") {
			t.Errorf("for %s the last service got %s", r.path, got)
		}
	}
}
