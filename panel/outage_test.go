package panel_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// repeat calls step until the test ends.
func repeat(t *testing.T, step func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			step()
		}
	}()
	t.Cleanup(func() { <-done })
}

func longOutage(t *testing.T, open opener) {
	box := newBox(t, "guards: {payment: {breaker: {consecutive: 4, open_for: 100ms}}}", fusebox.Options{})
	trip(box.Guard("payment"), "the first error")
	began := box.Status().Guards[0].Breaker
	repeat(t, func() { call(box.Guard("payment"), 1, errors.New("the latest error")) })
	redistest.Eventually(t, "three trials to fail", func() bool { return box.Status().Guards[0].Breaker.FailedTrials >= 3 })

	b := open(writable(box))
	b.see("title", "1 open")
	b.see(".trouble", began.OpenCause, "the latest error")
	b.until(fmt.Sprintf(`Date.parse(document.querySelector('.trouble time').dateTime) <= %d`, began.OpenSince.UnixMilli()))
	b.visit("guard?name=payment")
	b.see("dt", "Failed trials")
	b.until(`document.querySelectorAll('.event').length === 1`) // the opening
}

func hang(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	repeat(t, func() {
		ctx, giveUp := context.WithCancel(t.Context())
		defer time.AfterFunc(time.Second, giveUp).Stop()
		_ = box.Guard("payment").Do(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	})
	b := open(writable(box))
	b.see("title", "no response")
	b.see(".trouble", "payment")
	b.see("article:first-child", "payment", "no response")
}

func redisOutage(t *testing.T, open opener) {
	redis := redistest.Start(t)
	self, second, third := newInstance(t, redis, "web-1"), newInstance(t, redis, "web-2"), newInstance(t, redis, "web-3")
	trip(second.Guard("payment"), "bank: connection refused")
	must(third.Override(t.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "sms", Rate: must(fusebox.ParseRate("0/s")), Local: true}))
	b := open(writable(self))
	b.see("title", "1 open")
	b.see(".trouble", "on web-2", "on web-3")
	call(self.Guard("sms").By("ip", "192.0.2.1"), 10, nil)
	b.see(".trouble:has(.pill.warn):not(:has(.primary))", "rejecting") // web-3's override is not its cause
	b.visit("fleet")
	b.see("tr", "web-3", "sms held at 0/s", "payment open")

	redis.Stop()
	b.see(".notice", "cannot be seen")
	b.none("tr:not(:first-child) .pill.good")
	b.look("fleet-down")
	b.visit("overview")
	b.see(".trouble", "as of")
	b.visit("switches")
	b.click(`[aria-label="Override switch extras"]`)
	b.see("dialog .reach", "this instance only")
	b.press(kb.Escape)

	redis.Restart()
	b.visit("overrides")
	b.see("td", "on web-3 only")
	b.click(`[aria-label="Undo override of limit sms"]`)
	b.see("dialog", "Held at 0/s")
	redistest.Eventually(t, "the store to be up", func() bool { return self.Status().Store.State == fusebox.Up })
	b.click("dialog .primary")
	redistest.Eventually(t, "web-3 to follow the rules", func() bool { return len(third.Status().Overrides) == 0 })
	b.visit("overview")
	b.until(`document.title.startsWith('1 open') && !document.querySelector('main').textContent.includes('as of')`)
}

func staleFeed(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	var failing atomic.Bool
	h := writable(box)
	b := open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failing.Load() && strings.HasSuffix(r.URL.Path, "/list") {
			http.Error(w, "", http.StatusBadGateway)
			return
		}
		h.ServeHTTP(w, r)
	}))
	b.see("article", "payment")
	failing.Store(true)
	b.see(".banner", "The guards: ", "s old", "502")
	b.see(".link", "Partly stale")
	b.shoot("stale")
	b.visit("limits")
	b.see(".empty", "Cannot read")
	failing.Store(false)
	b.see("article", "sms")
	b.see(".link", "Live")
}
