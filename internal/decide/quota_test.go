package decide

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestTheRateLimitHeadersListEveryLimit(t *testing.T) {
	const rules = `
limits: {month: {rate: 1000/month}, second: {rate: 1/s}, trial: {rate: 5/s, dry_run: true}}
switches: {s: {}}
guards: {g: {limits: [second, trial, month], switch: s}}
decide: {}`
	for name, ask := range map[string]func(*fixture) webtest.Result{
		"check":   func(f *fixture) webtest.Result { return f.post("/v1/check", `{"guard": "g"}`) },
		"acquire": func(f *fixture) webtest.Result { return f.post("/v1/acquire", `{"guard": "g"}`) },
		"middleware": func(f *fixture) webtest.Result {
			w := httptest.NewRecorder()
			app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "ok") })
			fusehttp.Middleware(f.box.Guard("g"), nil)(app).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", strings.NewReader("")))
			return webtest.Result{Response: w.Result()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // it begins on the 1st of January
				f := newFixture(t, rules, nil)
				want := []string{
					"X-RateLimit-Limit: 1", `RateLimit-Policy: "month";q=1000;w=2678400, "second";q=1;w=1`,
					`RateLimit: "month";r=999;t=2678400;a=999;w=2678400, "second";r=0;t=1;a=0;w=1`,
				}
				ask(f).Want(t, 200, "", want...)
				ask(f).Want(t, 429, "", want...)
				f.override(fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: fusebox.Off})
				ask(f).Want(t, 503, "", want...)
			})
		})
	}
}
