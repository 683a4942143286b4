package panel_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

func keyInField(t *testing.T, open opener) {
	box := newBox(t, tenants, fusebox.Options{})
	api := box.Limiter("api")
	api.Allow("ann")
	api.Allow("bob")
	b := open(writable(box))
	b.visit("limit?name=api")
	b.click(".lookup input")
	b.press("ann" + kb.Enter)
	b.see(`[aria-label="Reset api for ann"]`, "")
	b.press(strings.Repeat(kb.Backspace, len("ann")) + "bob")
	b.none(`[aria-label^="Reset"]`)
	b.press(strings.Repeat(kb.Backspace, len("bob")) + " " + kb.Enter)
	b.see(".notice", "only spaces")
	b.none(`.card:has(.lookup) .actions button`)
	b.press("bob" + kb.Enter)
	b.click(`[aria-label="Reset api for bob"]`)
	b.see("dialog .reach", "What bob has spent")
	b.click("dialog .primary")
	b.see("#toast", "api for bob starts afresh")
	if ann, bob := must(api.Peek(t.Context(), "ann")), must(api.Peek(t.Context(), "bob")); ann.Spent != 1 || bob.Spent != 0 {
		t.Errorf("ann has spent %d, and bob %d", ann.Spent, bob.Spent)
	}

	b.click(`[aria-label="Override limit api"]`)
	b.click("dialog [name=key]")
	b.press(" ")
	b.see("dialog [name=key]:invalid", "")
}

func wantAnHour(t *testing.T, o fusebox.Override) {
	t.Helper()
	if lasts := o.Until.Sub(o.Since).Round(time.Minute); lasts != time.Hour {
		t.Errorf("it lasts %v: %+v", lasts, o)
	}
}

func endOnButton(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	old := holdOpen(t, box, "payment", "day shift", "migration", 48*time.Hour)
	b := open(writable(box))
	b.click(`[aria-label="Override breaker payment"]`)
	b.see("dialog .primary", "Hold open until")
	check(t, box.Undo(t.Context(), old))
	b.see("dialog .primary", "Hold open for 1h")
	b.press(kb.Enter)
	b.see("#toast", "held open")
	wantAnHour(t, box.Status().Overrides[0])
}

func banAfterRaise(t *testing.T, open opener) {
	box := newBox(t, "limits: {api: {rate: 3/h, by: header.X-Key}}", fusebox.Options{})
	must(box.Override(t.Context(), fusebox.Override{
		Kind: fusebox.KindLimit, Name: "api", Key: "secret",
		Rate: must(fusebox.ParseRate("9/s")), Until: time.Now().Add(20 * 24 * time.Hour),
	}))
	b := open(writable(box))
	b.visit("limit?name=api")
	b.click(`[aria-label="Override limit api"]`)
	b.press("0/s")
	b.click("dialog [name=key]")
	b.press("secret" + kb.Enter)
	b.see("dialog .outcome", "has an override already")
	b.see("dialog .notice", "Held at 9/s")
	b.see("dialog .primary", "Hold at 0/s for 1h")
	b.press(kb.Enter)
	b.see("#toast", "held at 0/s")
	wantAnHour(t, box.Status().KeyOverrides[0])
}

func changesInAFleet(t *testing.T, open opener) {
	redis := redistest.Start(t)
	self, other := newInstance(t, redis, "web-1"), newInstance(t, redis, "web-2")
	other.RefuseReload(errors.New("line 3: no such key"))
	holdOpen(t, self, "payment", "day shift", "migration", time.Hour)
	must(self.Override(t.Context(), fusebox.Override{
		Kind: fusebox.KindBreaker, Name: "payment", State: fusebox.Closed, Local: true,
	}))
	b := open(writable(self))
	b.visit("rules")
	b.see(".notice", "web-2 refused its latest reload", "no such key")

	b.visit("guard?name=payment")
	b.click(`.heading [aria-label="Undo override of breaker payment"]`)
	b.click("dialog .primary")
	b.see("#toast", "on web-1 only", "(held open) still holds on other instances")

	b.visit("limit?name=sms")
	b.click(".lookup input")
	b.press("192.0.2.1" + kb.Enter)
	b.click(`[aria-label^="Reset sms"]`)
	b.click("dialog .primary")
	b.see("#toast", "starts afresh on web-1 only")
}

func idleAndGone(t *testing.T, open opener) {
	redis := redistest.Start(t)
	link := redistest.NewRelay(t, redis)
	self := newInstance(t, redis, "web-1")
	newInstance(t, redis, "web-2")
	newBox(t, shop, fusebox.Options{Instance: "web-3", Store: must(redisstore.Open(link.URL()+"?timeout=3s", nil))})
	must(self.Override(t.Context(), fusebox.Override{Kind: fusebox.KindFault, Name: "payment"}))
	b := open(writable(self))
	b.visit("fleet")
	b.see("tr", "drill on 3 of 3")
	link.Break(true)
	b.see("tr:has(.pill.warn)", "Gone")
	b.see("tr", `"web-3" stopped without leaving`)
}

func plainFigures(t *testing.T, open opener) {
	box := newBox(t, `
limits: {trial: {rate: 1/h, dry_run: true}, brisk: {rate: 20/s}}
guards: {search: {breaker: {}}, hooks: {breaker: {by: tenant}}}`, fusebox.Options{})
	pool := box.NewPool("search", box.Guard("search"))
	pool.SetReplicas([]string{"10.0.0.1:80"})
	check(t, pool.Do(t.Context(), func(context.Context, string) error { return nil }))
	b := open(writable(box))
	repeat(t, func() { box.Limiter("trial").Allow("") })
	b.visit("limit?name=trial")
	b.see(".legend", "Would reject")
	b.visit("limit?name=brisk")
	b.see(".figures", "20/s")
	b.none(".bar")
	b.visit("guard?name=search")
	b.see("td .pill.good", "in use")
	b.visit("guard?name=hooks")
	b.click(`[aria-label="Override breaker hooks"]`)
	b.see("dialog [name=key]", "")
}

func postTo(t *testing.T, box *fusebox.Box, path, body string) int {
	t.Helper()
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://127.0.0.1"+path, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:4000"
	writable(box).ServeHTTP(w, r)
	return w.Code
}

func TestAnOverrideThatIsExtendedKeepsItsReason(t *testing.T) {
	box := newBox(t, shop, fusebox.Options{})
	holdOpen(t, box, "payment", "day shift", "migration", time.Hour)
	for _, c := range []struct{ state, reason string }{{"open", "migration"}, {"closed", ""}} {
		body := `{"kind": "breaker", "name": "payment", "for": "2h", "state": "` + c.state + `"}`
		code := postTo(t, box, adminapi.OverridePath, body)
		if o := box.Status().Overrides[0]; code != http.StatusOK || o.Reason != c.reason {
			t.Errorf("held %s: HTTP %d, %+v", c.state, code, o)
		}
	}
}
