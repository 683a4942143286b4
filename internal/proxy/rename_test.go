package proxy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestARequestUnderWayKeepsAGuardThatIsRenamed(t *testing.T) {
	const rules = `
		limits: {none: {rate: 0/s}}
		guards: {%[1]s: {limits: [none]}}
		proxy:
			upstreams: {first: {url: %[3]q}, %[2]s: {url: %[4]q, guard: %[1]s}}
			routes: [{match: /, to: [first, %[2]s], fallback: [{when: [limited], body: refused}]}]`
	for _, backup := range []string{"backup", "renamed-too"} {
		arrived, reloaded := make(chan struct{}), make(chan struct{})
		first := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			close(arrived)
			<-reloaded
			fails(w, r)
		})
		second := webtest.Serve(t, replies("unchecked"))
		p := start(t, Options{}, rules, "before", "backup", first, second)
		conn := p.raw("GET / HTTP/1.1\nHost: a\n\n")
		<-arrived
		err := p.reload(rules, "after", backup, first, second)
		close(reloaded)
		webtest.Must(t, err)
		conn.ReadResponse().Want(t, 500, "its own words")
		if guards := ruledGuards(p.box); len(guards) != 1 || guards[0].Name != "after" || guards[0].Outcomes != (fusebox.Outcomes{}) {
			t.Errorf("after the rename: %+v", guards)
		}
		// A removed guard's counts are kept for a while, and show again if its name returns.
		webtest.Must(t, p.reload(rules, "before", "backup", first, second))
		if guards := ruledGuards(p.box); len(guards) != 1 || guards[0].Outcomes.Limited != 1 {
			t.Errorf("after renaming it back: %+v", guards)
		}
	}
}

func TestRenamingAGuardLeavesNoNameWithoutRules(t *testing.T) {
	const rules = `
		guards: {%s: {breaker: {}}}
		proxy:
			upstreams: {app: {url: %q, guard: %[1]s, health: /}}
			routes: [{match: /, to: [app], fallback: [%[3]s]}]`
	url := webtest.Serve(t, replies("app"))
	p := start(t, Options{}, rules, "before", url, "")
	webtest.Must(t, p.reload(rules, "after", url, ""))
	if p.reload(rules, "refused", url, "{file: missing}") == nil {
		t.Error("a missing file was accepted")
	}
	p.get("/").Want(t, 200, "app")
	if guards := ruledGuards(p.box); len(guards) != 1 || guards[0].Name != "after" || guards[0].Outcomes.Success != 1 {
		t.Errorf("%+v", guards)
	}
}

// A hookedContext calls a function whenever a value is looked up in it.
type hookedContext struct {
	context.Context //nolint:containedctx // it is a context
	hook            func()
}

func (c hookedContext) Value(key any) any {
	c.hook()
	return c.Context.Value(key)
}

// Under load, a reload can fall between any two steps of a request. This forces one at a request's first
// context lookup, which comes after its route is matched and before the route's guard is acquired.
func TestNoRequestPassesARoutesGuardWhileReloadsRenameIt(t *testing.T) {
	const rules = `
		limits: {none: {rate: 0/s}}
		guards: {g%d: {limits: [none]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: g%[1]d, to: [app], fallback: [{when: [limited], body: refused}]}]`
	url := webtest.Serve(t, replies("unchecked"))
	p := start(t, Options{}, rules, 0, url)
	var reloads atomic.Int64
	rename := func() {
		if err := p.reload(rules, reloads.Add(1), url); err != nil {
			t.Error(err)
		}
	}
	const clients, each = 4, 10
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for range each {
				w := httptest.NewRecorder()
				p.ServeHTTP(w, httptest.NewRequestWithContext(hookedContext{t.Context(), sync.OnceFunc(rename)}, http.MethodGet, "/", nil))
				if w.Code != http.StatusTooManyRequests || w.Body.String() != "refused" {
					t.Errorf("got %d %q", w.Code, w.Body)
				}
			}
		})
	}
	load.Wait()
	if got := reloads.Load(); got != clients*each {
		t.Errorf("%d reloads, want one in each request", got)
	}
	if guards := ruledGuards(p.box); len(guards) != 1 {
		t.Errorf("the status has %d guards, and the rules have one", len(guards))
	}
}

// ruledGuards leaves out the upstreams that have no guard.
func ruledGuards(box *fusebox.Box) []fusebox.GuardStatus {
	return slices.DeleteFunc(box.Status().Guards, func(g fusebox.GuardStatus) bool { return g.Upstream })
}
