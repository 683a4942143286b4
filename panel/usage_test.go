package panel_test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/adminapi"
)

const billed = `
limits:
  plan:
    rate: 100/month
    by: header.X-Customer
    show_keys: true
    zone: Europe/Paris
    notify_at: [80%]
    tiers: {by: plan, rates: {pro: 200/month, max: unlimited}}
  quick: {rate: 5/s}
guards: {api: {limits: [plan]}}
`

func billedBox(t *testing.T, dir string, onEvent func(fusebox.Event)) *fusebox.Box {
	t.Helper()
	return newBox(t, billed, fusebox.Options{Store: must(diskstore.Open(dir)), OnEvent: onEvent})
}

func customer(box *fusebox.Box, key, plan string) fusebox.Guard {
	return box.Guard("api").By("header.X-Customer", key).By("plan", plan)
}

func TestOnTheFirstOfAMonthLastMonthsCSVIsWholeAndEachCustomerWasNotifiedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var notified []string
		note := func(e fusebox.Event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Kind == fusebox.KindQuota {
				notified = append(notified, e.Key)
			}
		}
		dir, february := t.TempDir(), time.Date(2000, 1, 31, 23, 0, 0, 0, time.UTC) // midnight in Paris
		customers := []struct {
			key, plan string
			daily     int
		}{{"unlimited", "max", 9}, {"a,b\n\"c\"", "pro", 6}, {"=1+1", "", 5}, {"Zoë", "", 3}, {" @x", "", 2}}
		callAll := func(box *fusebox.Box) {
			for _, c := range customers {
				call(customer(box, c.key, c.plan), c.daily, nil)
			}
		}
		for range 29 { // with a restart each day
			box := billedBox(t, dir, note)
			callAll(box)
			check(t, box.Close())
			time.Sleep(24 * time.Hour)
		}
		time.Sleep(time.Until(february) - time.Millisecond)
		box := billedBox(t, dir, note)
		callAll(box)
		time.Sleep(time.Millisecond)
		callAll(box)

		h := writable(box)
		rows := func(period string) [][]string {
			w := request(h, http.MethodGet, adminapi.UsagePath+"?name=plan&format=csv&period="+period, "")
			return must(csv.NewReader(w.Body).ReadAll())
		}
		want := [][]string{
			{"key", "tier", "spent"}, {"unlimited", "max", "270"}, {"a,b\n\"c\"", "pro", "180"},
			{"'=1+1", "", "100"}, {"Zoë", "", "90"}, {"' @x", "", "60"},
		}
		if got := rows("previous"); !reflect.DeepEqual(got, want) {
			t.Errorf("January is %q", got)
		}
		if got := rows("2000-02"); len(got) != len(want) || got[1][2] != "9" || got[3][2] != "5" {
			t.Errorf("February is %q", got)
		}
		check(t, box.Close())
		if want := []string{"=1+1", "Zoë", "a,b\n\"c\""}; !slices.Equal(slices.Sorted(slices.Values(notified)), want) {
			t.Errorf("notified %q, want %q", notified, want)
		}
	})
}

func TestUsageFitsItsDescriptionAndSaysWhatIsWrong(t *testing.T) {
	box := billedBox(t, t.TempDir(), nil)
	h := writable(box)
	op := operation{http.MethodGet, adminapi.UsagePath}
	conform(t, op, request(h, op.method, op.path+"?name=plan", ""), http.StatusOK)
	call(customer(box, "ann", "pro"), 2, nil)
	call(customer(box, "bob", ""), 1, nil)
	conform(t, op, request(h, op.method, op.path+"?name=plan", ""), http.StatusOK)
	got := get[struct{ Keys []fusebox.KeyUsage }](t, h, op.path+"?name=plan&n=1")
	if fmt.Sprint(got.Keys) != "[{ann pro 2}]" {
		t.Errorf("the first key is %v", got.Keys)
	}
	for query, want := range map[string]string{
		"name=quick": "a day or a month", "name=plan&period=1999-01": "no longer kept", "name=plan&format=xls": "csv",
	} {
		wantProblem(t, request(h, op.method, op.path+"?"+query, ""), http.StatusBadRequest, adminapi.BadInput, want)
	}
	wantProblem(t, request(h, op.method, op.path+"?name=plam", ""), http.StatusBadRequest, adminapi.UnknownName, "plan")

	w := request(h, http.MethodPost, adminapi.KeyPath, `{"name": "plan", "key": "never seen"}`)
	if !strings.Contains(w.Body.String(), `"tier_unknown":true`) {
		t.Errorf("a key that was never seen has %s", w.Body)
	}
}

func usageByPeriod(t *testing.T, open opener) {
	box := billedBox(t, t.TempDir(), nil)
	call(customer(box, "<b>ann</b>", "pro"), 170, nil)
	b := open(writable(box))
	b.visit("limit?name=plan")
	b.see("tbody tr:first-child", "<b>ann</b>", "pro", "170")
	b.see(".events", "has spent 80% of 200/month")
	b.look("usage")
	b.script(`HTMLAnchorElement.prototype.click = function () { window.saved = this.download }`)
	b.click(`.lookup button[type="button"]`)
	b.until(`/^plan-\d{4}-\d\d\.csv$/.test(window.saved)`)
	b.click(`input[name="period"]`)
	b.press("previous" + kb.Enter)
	b.see("main", "Nothing was spent")
}
