package panel_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/panel"
)

func TestInChromiumAVisitorWaitsGetsInAndFinishesWhileOthersWait(t *testing.T) {
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{
		"shop": {Bulkhead: &fusebox.Bulkhead{Max: 1}, WaitingRoom: &fusebox.WaitingRoom{}},
	}})
	shop := webtest.Serve(t, fusehttp.Middleware(box.Guard("shop"), nil)(http.HandlerFunc(checkoutStep)).ServeHTTP)

	inChromium(t, map[string]func(*testing.T, opener){"visitor": func(t *testing.T, open opener) {
		b := open(panel.New(box, nil))
		dashboard := result(b, chromedp.Evaluate[string]("location.href"))
		ctx, leave := context.WithCancel(t.Context())
		var crowd sync.WaitGroup
		defer crowd.Wait()
		defer leave()
		var inLine atomic.Int64
		join := func(n int) {
			for range n {
				crowd.Go(func() { queueUp(ctx, shop, &inLine) })
			}
		}
		join(60)
		webtest.Eventually(t, "a line", func() bool { return inLine.Load() > 40 })

		b.do("go to the shop", chromedp.Navigate(shop+"/?step=1#top"))
		b.see("h1", "You are in line")
		b.shoot("waiting-desktop")
		b.do("use a phone", screen(375, "dark"))
		b.shoot("waiting-phone")
		join(200)

		// Each reload ends a script that is running, so the page is read from outside.
		const read = `document.querySelector('#estimate')?.dataset.seconds ?? document.querySelector('h1').textContent`
		var estimates []int
		for began, text := time.Now(), ""; text != "Step 1"; time.Sleep(100 * time.Millisecond) {
			_ = b.run(chromedp.Func(func(ctx context.Context, target *chromedp.Target) (err error) {
				text, err = chromedp.Evaluate[string](read)(ctx, target)
				return err
			}))
			if seconds, err := strconv.Atoi(text); err == nil {
				estimates = append(estimates, seconds)
			}
			if time.Since(began) > browserTimeout {
				t.Fatalf("the visitor is still waiting, after estimates of %v", slices.Compact(estimates))
			}
		}
		if len(estimates) == 0 || estimates[len(estimates)-1] >= estimates[0] {
			t.Errorf("the estimates were %v", estimates)
		}
		for _, next := range []string{"2", "3"} {
			b.click("button")
			b.do("reach step "+next, chromedp.WaitVisible(chromedp.CSS("#step"+next)))
		}
		if inLine.Load() == 0 {
			t.Error("nobody else was waiting")
		}

		b.do("go to the dashboard", screen(1280, "light"), chromedp.Navigate(dashboard))
		b.see(".trouble", "visitors waiting")
		b.visit("guard?name=shop")
		b.see(".card", "Wait for a newcomer", "Admitting")
		b.see(".event", "waiting room on")
		b.shoot("waiting-dashboard")
	}})
}

func checkoutStep(w http.ResponseWriter, r *http.Request) {
	time.Sleep(100 * time.Millisecond)
	step, _ := strconv.Atoi(r.FormValue("step"))
	const page = `<!doctype html><link rel="icon" href="data:,"><h1 id="step%[1]d">Step %[1]d</h1>
		<form method="post" action="/?step=%[2]d"><button>Next</button></form>`
	fmt.Fprintf(w, page, step, step+1)
}

// queueUp is a visitor who asks every second until admitted.
func queueUp(ctx context.Context, url string, inLine *atomic.Int64) {
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar}
	for ctx.Err() == nil && httproom.TellsToWait(webtest.Get(client, url).Header) {
		inLine.Add(1)
		time.Sleep(time.Second)
		inLine.Add(-1)
	}
}
