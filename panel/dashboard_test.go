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

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/panel"
)

func TestDashboard(t *testing.T) {
	t.Parallel()
	inChromium(t, map[string]func(*testing.T, opener){
		"shows why a breaker opened, holds it and undoes that":    incident,
		"is usable by keyboard alone":                             keyboard,
		"offers a viewer no change":                               viewerRole,
		"offers support only one key":                             supportRole,
		"asks for the token":                                      token,
		"says when the connection is lost":                        lostConnection,
		"keeps users' text as text":                               hostileText,
		"finds the one bad guard of 10,000":                       manyRules,
		"covers the fleet, and a store that is away":              fleet,
		"fits every view to three widths and both themes":         everyView,
		"ends one override for a double-click":                    doubleClick,
		"shows what a change replaces, and keeps its end":         changeOverride,
		"keeps what was typed when the token changes":             tokenChanges,
		"keeps the scroll, the filter and the focus":              keepsPlace,
		"reads a chart at a tap":                                  tapChart,
		"dates an outage from its start, through failed trials":   longOutage,
		"shows a hang whose callers give up":                      hang,
		"follows three instances through a Redis outage":          redisOutage,
		"says which feed is stale":                                staleFeed,
		"shows replicas and keys, and holds one":                  replicasAndKeys,
		"acts only on the key in the card's field":                keyInField,
		"sends the end that the button says":                      endOnButton,
		"bans a key that has a rate of its own for an hour":       banAfterRaise,
		"says where a change holds in a fleet":                    changesInAFleet,
		"words dry runs, short rates and replicas truly":          plainFigures,
		"counts idle instances, and shows a killed one as gone":   idleAndGone,
		"shows a slow replica":                                    slowReplica,
		"starts, shows and ends a drill":                          drill,
		"shows, resets and bans one key of a limit":               oneKey,
		"shows quotas, tiers, decisions and hedges":               quotasAndDecisions,
		"searches the whole journal, and shows what a reload did": journalSearch,
		"gives no count of keys that Redis holds":                 fleetLimit,
		"takes a change behind nginx, with the token":             behindNginx,
		"lists usage by period":                                   usageByPeriod,
		"tells of last night's incidents after a restart":         nextMorning,
	})
}

func incident(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	b := open(writable(box))
	b.see("h1", "All clear")

	trip(box.Guard("payment"), "bank: connection refused")
	b.see("h1", "1 open, 1 off")
	b.see("title", "1 open")
	b.see(".trouble:first-child", "payment", "bank: connection refused", "trial in")
	b.see(".event", "failure_ratio 100% against 50%")
	b.until(`document.querySelector('article .area.failure') !== null`)

	b.click(`[aria-label="Override breaker payment"]`)
	b.see("dialog", "Also affects switch reviews, guard reviews")
	b.press("bank is down")
	b.click(".duration button:nth-of-type(2)")
	b.see("dialog .primary", "Hold open for 30m")
	b.shoot("dialog")
	b.click("dialog .primary")
	b.see(".trouble", "held open", "bank is down", "ends in 29m")
	if o := box.Status().Overrides; len(o) != 1 || o[0].State != fusebox.Open || o[0].Until.Sub(o[0].Since).Round(time.Minute) != 30*time.Minute {
		t.Fatalf("overrides are %+v", o)
	}

	must(box.Override(t.Context(), fusebox.Override{Kind: fusebox.KindBreaker, Name: "checkout", State: fusebox.Open}))
	b.see("h1", "2 held open") // checkout has no breaker of its own
	b.click(`[aria-label="Undo override of breaker checkout"]`)
	b.click("dialog .primary")
	b.see("h1", "1 held open")
	b.click(`[aria-label="Undo override of breaker payment"]`)
	b.click("dialog .primary")
	b.see("#toast", "payment follows the rules again")
	if o := box.Status().Overrides; len(o) > 0 {
		t.Errorf("overrides are %+v", o)
	}
}

func keyboard(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	b := open(writable(box))
	b.see("h1", "All clear")
	b.press("3")
	b.see("article button", "Override")
	b.filter("sms")
	b.until(`document.querySelectorAll('article').length === 1`)
	b.press(kb.Tab + kb.Tab + kb.Enter)
	b.see("dialog[open]", "Override limit sms")
	b.press(kb.End + strings.Repeat(kb.Backspace, len("2/h")) + "7" + kb.Enter)
	b.see("dialog .notice", `"7" has no period`)
	b.press("/min" + kb.Enter)
	b.see("article", "7/min")
	b.until(`document.activeElement.ariaLabel === 'Override limit sms'`)
	b.press("5")
	b.see("td", "held at 7/min")
}

func token(t *testing.T, open opener) {
	b := open(panel.New(newBox(t, shop, fusebox.Options{}), &panel.Options{Token: "sésame"}))
	b.until(`document.activeElement.name === 'token'`)
	b.press("s" + kb.Enter)
	b.see(".notice", "That token is wrong")
	b.shoot("token")
	b.press("ésame" + kb.Enter)
	b.see("h1", "All clear")
	b.do("reload", chromedp.Reload())
	b.see("button", "Sign out")
}

func lostConnection(t *testing.T, open opener) {
	var away atomic.Bool
	h := panel.New(newBox(t, shop, fusebox.Options{}), nil)
	b := open(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if away.Load() {
			panic(http.ErrAbortHandler)
		}
		h.ServeHTTP(w, r)
	}))
	b.see("h1", "All clear")
	top := b.centre("h1")[1]
	away.Store(true)
	b.see(".banner", "Connection lost")
	if now := b.centre("h1")[1]; now != top {
		t.Errorf("the banner moved the page from %v to %v", top, now)
	}
	b.see("title", "Connection lost")
	b.see("h1", "Unknown")
	b.shoot("lost")
	away.Store(false)
	b.none(".banner")

	b.visit("switches")
	b.see("td", "reviews")
	b.see(".side", "read-only")
	b.none("main button")
}

func hostileText(t *testing.T, open opener) {
	const text = `<img src=x class=injected>"'&amp;</script>`
	box := newBox(t, strings.Replace(shop, "guards:\n", "guards:\n  constructor: {}\n", 1), fusebox.Options{Instance: text})
	b := open(writable(box))
	trip(box.Guard("payment"), "error "+text)
	call(box.Guard("name "+text), 1, nil)
	for range 3 {
		box.Limiter("sms").Allow("key " + text)
	}
	must(box.Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "extras", State: fusebox.Off, Author: "author " + text, Reason: "reason " + text}))
	box.RefuseReload(errors.New("reload " + text))
	for view, prefixes := range map[string][]string{
		"overview": {"error", "name", "author", "reason", "reload"}, "limits": {"key"}, "overrides": {"author", "reason"},
		"journal": {"error", "reload"}, "rules": {"reload"}, "guards": {"name"},
	} {
		b.visit(view)
		b.see("[aria-current]", view[1:])
		for _, prefix := range prefixes {
			b.see("main", prefix+" "+text)
		}
		b.none(".injected")
	}
}

func fleet(t *testing.T, open opener) {
	redis := redistest.Start(t)
	self, other := newInstance(t, redis, "web-1"), newInstance(t, redis, "web-2")
	call(self.Guard("checkout"), 20, nil)
	call(other.Guard("checkout"), 22, nil)
	trip(other.Guard("payment"), "bank: connection refused")
	b := open(writable(self))
	b.see(".trouble:first-child", "payment", "on web-2", "Override")
	b.click(".trouble:first-child .name")
	b.see("h1", "payment")
	b.see(".trouble", "on web-2", "bank: connection refused")
	b.visit("fleet")
	b.see("td", "web-1", "payment open", "open on 1 of 2", "42 in all")
	b.look("fleet")

	redis.Stop()
	b.visit("switches")
	b.click(`[aria-label="Override switch extras"]`)
	b.click("dialog .primary")
	b.see("dialog", "The store did not confirm")
	b.shoot("store-away")
	b.click("dialog .local")
	b.see("td", "this instance only")
	if self.Switch("extras").On() || !other.Switch("extras").On() {
		t.Error("the change did not hold on web-1 alone")
	}
	b.visit("overview")
	b.see("h1", "store down")
}

func everyView(t *testing.T, open opener) {
	box := newBox(t, shop, fusebox.Options{})
	b := open(writable(box))
	permit := must(box.Guard("inventory").Acquire(t.Context()))
	defer permit.Done(nil)
	trip(box.Guard("payment"), "bank: "+strings.Repeat("long", 60))
	must(box.Override(t.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "checkout", Rate: must(fusebox.ParseRate("200/s")), Author: "night shift", Reason: "the database is slow"}))
	box.RefuseReload(errors.New(`fusebox.yaml:7: unknown key "timout"; did you mean "timeout"?`))
	go traffic(t.Context(), box)
	b.see("h1", "shedding")
	b.see(".legend", "Succeeded", "Median")

	for _, v := range [][2]string{
		{"overview", "rules refused"}, {"guards", "Trouble first"}, {"guard?name=payment", "Calls in window"},
		{"limits", "192.0.2.1"}, {"limit?name=sms", "Most rejected"}, {"switches", "turns off in"}, {"switch?name=reviews", "Next change"},
		{"overrides", "held at 200/s"}, {"journal", "closed → open"}, {"rules", "What it does"}, {"rules?as=file", "open_for"},
	} {
		b.visit(v[0])
		b.see("main", v[1])
		b.look(strings.NewReplacer("?", "-", "=", "-").Replace(v[0]))
	}
}

func traffic(ctx context.Context, box *fusebox.Box) {
	for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
		for _, name := range []string{"payment", "inventory", "checkout", "reviews"} {
			call(box.Guard(name), 5, nil)
		}
		call(box.Guard("sms").By("ip", "192.0.2.1"), 2, nil)
	}
}

// look checks that the view follows the system's theme, and that nothing is cut off or scrolls sideways.
func (b tab) look(name string) {
	b.t.Helper()
	for _, width := range []int64{320, 800, 1400} {
		for scheme, brightness := range map[string]string{"light": "> 200", "dark": "< 50"} {
			b.do("change the screen", screen(width, scheme))
			b.until(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] ` + brightness)
			const cutOff = `[...document.querySelectorAll('html, .flush, dialog, button')].filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.cloneNode().outerHTML)`
			if cut := result(b, chromedp.Evaluate[[]string](cutOff)); len(cut) > 0 {
				b.t.Errorf("%s at %d px: these are too narrow for what they hold: %v", name, width, cut)
			}
			b.shoot(fmt.Sprintf("%s-%d-%s", name, width, scheme))
		}
	}
}
