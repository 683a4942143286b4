package panel_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

const tenants = `
limits:
  api: {rate: 3/h, by: tenant, overrides: {partner: 100/s}}
  trial: {rate: 1/s, dry_run: true}
switches:
  search: {}
guards:
  search: {breaker: {consecutive: 1, open_for: 1h}, timeout: 2s}
  hooks: {breaker: {consecutive: 2, open_for: 1h, by: tenant}}
`

func slowReplica(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	pool := box.NewPool("search", box.Guard("search"))
	pool.SetReplicas([]string{"10.0.0.1:80", "10.0.0.2:80"})
	for !box.Status().Pools[0].Replicas[0].Slow {
		_ = pool.Do(t.Context(), func(_ context.Context, replica string) error {
			time.Sleep(map[string]time.Duration{"10.0.0.1:80": 20 * time.Millisecond}[replica])
			return nil
		})
	}
	b := open(writable(box))
	b.see("article", "2 of 2 replicas in use", "1 slow replica")
	b.visit("guard?name=search")
	b.see("tbody tr:first-child", "10.0.0.1:80", " ms", "slow: it gets fewer calls")
}

func replicasAndKeys(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	pool := box.NewPool("search", box.Guard("search"))
	pool.SetReplicas([]string{"10.0.0.1:80", "10.0.0.2:80"})
	search := func(_ context.Context, replica string) error {
		return map[string]error{"10.0.0.2:80": errors.New("reset by peer")}[replica]
	}
	for box.Status().Pools[0].Replicas[1].Breaker.State == fusebox.Closed {
		_ = pool.Do(t.Context(), search)
	}
	for range 100 {
		_ = pool.Do(t.Context(), search)
	}
	trip(box.Guard("hooks").By("tenant", "acme"), "no route to acme")
	b := open(writable(box))
	b.see(".trouble", "10.0.0.2:80", "reset by peer", "no route to acme")
	b.see("article", "1 of 2 replicas in use", "1 key open", "replica open")

	b.visit("guard?name=search")
	b.click(`td [aria-label="Override breaker search for 10.0.0.1:80"]`)
	b.press("draining" + kb.Enter)
	b.see("tbody tr:first-child", "held open")
	b.look("replicas")
	b.visit("guard?name=hooks")
	b.see("tr", "acme")
	b.look("keys")
	if s := box.Status(); len(s.Overrides) > 0 || len(s.KeyOverrides) != 1 || s.KeyOverrides[0].Key != "10.0.0.1:80" {
		t.Errorf("the overrides are %+v and, by key, %+v", s.Overrides, s.KeyOverrides)
	}
}

func drill(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	b := open(writable(box))
	b.visit("guard?name=search")
	b.click(`[aria-label="Drill search"]`)
	b.click(`[value=delay]`)
	b.see(`[name=delay]`, "") // which narrows the field beside it
	b.click(`[name=share]`)
	b.press(kb.End + strings.Repeat(kb.Backspace, len("100%")) + "25%")
	b.look("drill")
	b.press(kb.Enter)
	b.see(".trouble", "25% of attempts start 2s late")
	b.see("title", "drill")
	if o := box.Status().Overrides; len(o) != 1 || o[0].Share != 0.25 || o[0].Delay != 2*time.Second {
		t.Fatalf("the overrides are %+v", o)
	}
	b.click(`[aria-label="End drill of search"]`)
	b.click("dialog .primary")
	b.see("title", "All clear")
}

func oneKey(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	box.Limiter("api").Allow("acme")
	b := open(writable(box))
	b.visit("limit?name=api")
	b.click(".lookup input")
	b.press("acme" + kb.Enter)
	b.see(".figures div", "Remaining2")
	b.click(`[aria-label="Reset api for acme"]`)
	b.click("dialog .primary")
	b.see(".figures div", "Remaining3")
	b.click(`[aria-label="Override limit api for acme"]`)
	b.press("0/s" + kb.Enter)
	b.see(".figures div", "Rate0/s")
	b.see("h1", "key held at 0/s")
	b.look("one-key")
	if box.Limiter("api").Allow("acme") || !box.Limiter("api").Allow("other") {
		t.Error("the ban does not hold for acme alone")
	}

	b.click(`[aria-label="Override limit api"]`)
	b.see("dialog .reach", "does not apply to", "overrides", "1 key with an override")
	b.press(kb.Escape)
	b.visit("limit?name=trial")
	b.click(`[aria-label="Override limit trial"]`)
	b.see("dialog .reach", "every call still passes")
}

func quotasAndDecisions(t *testing.T, open opener) {
	box := newBox(t, `
limits:
  yearly: {rate: 1000/365d}
  plans: {rate: 100/month, by: tenant, tiers: {by: plan, rates: {pro: 5000/month}}}
guards:
  edge: {}
  slow: {hedge: {after: 1ms, budget: 100%}}
`, fusebox.Options{})
	b := open(writable(box))
	for range 100 {
		box.Limiter("yearly").Allow("")
	}
	repeat(t, func() {
		_, _ = box.Guard("edge").Check(t.Context())
		var attempts atomic.Int64
		_, _ = fusebox.Hedged(t.Context(), box.Guard("slow").Idempotent(), func(ctx context.Context) (int, error) {
			if attempts.Add(1) == 1 {
				select {
				case <-ctx.Done():
				case <-time.After(time.Second): // the budget had no hedge for this call
				}
			}
			return 0, nil
		})
	})
	b.see(".totals", "Allowed")
	b.see(".legend", "Allowed", "Hedges")
	b.visit("limits")
	b.see(".bar", "Spent of the quota10%")
	b.see(".terms", "100/month", "tiers by plan")
	b.visit("limit?name=plans")
	b.see(".figures div", "Tier pro5000/month")
}

func fleetLimit(t *testing.T, open opener) {
	store := must(redisstore.Open(redistest.Start(t).URL()+"?timeout=3s", nil))
	box := newBox(t, "limits: {api: {rate: 3/h, by: tenant, scope: fleet}}", fusebox.Options{Store: store})
	box.Limiter("api").Allow("acme")
	b := open(writable(box))
	b.visit("limit?name=api")
	b.see(".figures div", "Admitted1")
	b.until(`!document.querySelector('.figures').textContent.includes('Keys')`)
}

func journalSearch(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	holdOpen(t, box, "search", "day shift", "reindexing", time.Hour)
	for range 120 {
		must(box.Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "search", State: fusebox.On, Reason: "noise"}))
	}
	if err := box.Apply(must(rules.Parse([]byte(strings.Replace(tenants, "timeout: 2s", "timeout: 5s", 1))))); err != nil {
		t.Fatal(err)
	}
	box.NoteWebhook(errors.New("the chat server responded 500"))
	b := open(writable(box))
	b.see(".trouble", "the chat server responded 500")
	b.see(".changes li", "guards.search.timeout: 2s → 5s")
	b.shoot("reload")

	for _, view := range []string{"journal", "overrides"} {
		for _, text := range []string{"Day+Shift", "reindex"} {
			b.visit(view + "?q=nobody")
			b.see(".empty", "Nothing matches")
			b.visit(view + "?q=" + text)
			b.see(":is(.event, tbody tr):only-child", "reindexing")
		}
	}
	b.visit("guard?name=search")
	b.until(`document.querySelector('.events')?.textContent.match(/^(?!.*noise).*reindexing/) != null`)
}

func manyRules(t *testing.T, open opener) {
	box := newBox(t, manyGuards(10_000), fusebox.Options{})
	trip(box.Guard("g0777"), "refused")
	var largest atomic.Int64
	h := writable(box)
	b := open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		h.ServeHTTP(sizeWriter{w, &largest}, r)
	}))
	b.see(".trouble", "g0777")
	b.visit("guards")
	b.see(".pager", "of 10000")
	b.see("article:first-child", "g0777")
	if n := result(b, chromedp.Evaluate[int](`document.querySelectorAll('*').length`)); n > 1500 {
		t.Errorf("the page has %d elements: it must not grow with the rules", n)
	}
	b.click(".pager button:last-child")
	b.see(".pager", "19–36")
	b.filter("0999")
	b.see("article:only-child", "g0999")
	b.click("article .name")
	b.see(".words", "")
	if n := largest.Load(); n > 64<<10 {
		t.Errorf("a response had %d bytes: it must not grow with the rules", n)
	}
}

// A sizeWriter keeps the size of the largest write. The panel writes each response whole.
type sizeWriter struct {
	http.ResponseWriter
	largest *atomic.Int64
}

func (w sizeWriter) Write(p []byte) (int, error) {
	if n := int64(len(p)); n > w.largest.Load() {
		w.largest.Store(n)
	}
	return w.ResponseWriter.Write(p)
}
