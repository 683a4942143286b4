package panel_test

import (
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

// readers are what each command, and a dashboard in one second, request.
func readers() map[string][]string {
	return map[string][]string{
		"why": {
			"journal?name=g0007&n=20", "rules?name=g0007", "health?name=g0007&rules=100", "incidents?name=g0007&n=5",
		},
		"status": {"health?n=30&rules=12"},
		"dashboard": {
			"health", "list?n=50", "history?guard=g0007&guard=g0008", "journal?n=6", "incidents?since=7d&n=5",
		},
	}
}

// crowdedPanel has 10,000 guards. All have had calls, and one in ten is open.
func crowdedPanel(tb testing.TB) (*fusebox.Box, http.Handler) {
	tb.Helper()
	box := newBox(tb, manyGuards(10_000), fusebox.Options{})
	for i, g := range box.Status().Guards {
		if call(box.Guard(g.Name), 1, nil); i%10 == 7 {
			trip(box.Guard(g.Name), "refused")
		}
	}
	h := writable(box)
	read(tb, h, readers()["why"]) // the first reader of a version of the rules pays for a copy of them
	return box, h
}

func read(tb testing.TB, h http.Handler, targets []string) {
	tb.Helper()
	for _, target := range targets {
		if w := request(h, http.MethodGet, adminapi.Root+target, "", "Accept-Encoding: gzip"); w.Code != http.StatusOK {
			tb.Fatalf("%s: %d %s", target, w.Code, w.Body)
		}
	}
}

func TestReadersOfTenThousandGuardsCostLittleAndSeeAChangeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, h := crowdedPanel(t)
		for name, targets := range readers() {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			read(t, h, targets)
			runtime.ReadMemStats(&after)
			if mb := (after.TotalAlloc - before.TotalAlloc) >> 20; mb > 10 {
				t.Errorf("%s allocates %d MB", name, mb)
			}
		}
		if s := get[fusebox.Status](t, h, adminapi.StatusPath); len(s.Guards) != 10_000 || s.Guards[7].Breaker.State != fusebox.Open {
			t.Errorf("the whole status has %d guards", len(s.Guards))
		}
		request(h, http.MethodPost, adminapi.OverridePath, `{"kind": "breaker", "name": "g0001", "state": "open"}`)
		if got := get[adminapi.Health](t, h, adminapi.HealthPath); got.Headline != "1000 open, 1 held open" || got.More != 901 {
			t.Errorf("got %q, with %d more", got.Headline, got.More)
		}
	})
}

// BenchmarkTenThousandGuards includes the sample that the panel takes each second, as "sample".
func BenchmarkTenThousandGuards(b *testing.B) {
	box, h := crowdedPanel(b)
	all := readers()
	all["status-json"] = []string{"status"}
	for name, targets := range all {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				read(b, h, targets)
			}
		})
	}
	b.Run("sample", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			health.Judge(box.Status())
		}
	})
}
