package decide

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const workerRules = `
limits:
  per-user: {rate: 10/h, by: user}
  tokens: {rate: 1000/d, cost: 100, settle: code}
guards:
  api: {limits: [per-user]}
  model: {limits: [tokens]}
  db: {timeout: 5s, breaker: {consecutive: 2}, bulkhead: {max: 2}}
  queued: {bulkhead: {max: 1, queue: 5, max_wait: 30s}}
decide: {}
`

func (f *fixture) acquire(body string) string {
	f.t.Helper()
	var got struct{ Permit string }
	webtest.Must(f.t, json.Unmarshal([]byte(f.post("/v1/acquire", body).Want(f.t, 200, "permit").Text), &got))
	return got.Permit
}

func (f *fixture) done(permit, rest string) webtest.Result {
	return f.post("/v1/done", fmt.Sprintf(`{"permit": %q, %s}`, permit, rest))
}

func TestCheckChargesByLabelAndCost(t *testing.T) {
	f := newFixture(t, workerRules, nil)
	f.post("/v1/check", `{"guard": "api", "labels": {"us\u0065r": "4\u0032", "unused": null}, "cost": 4, "priority": "High"}`).Want(t, 200, "", "X-RateLimit-Remaining: 6", "Content-Type: ")
	f.post("/v1/check", "\uFEFF{\"guard\": \"api\",\r\n\"labels\": {\"user\": 42}}\r\n").Want(t, 200, "", "X-RateLimit-Remaining: 5")
	f.post("/v1/check", `{"guard": "api", "labels": {"user": 42}, "cost": 0}`).Want(t, 200, "", "X-RateLimit-Remaining: 5")
	f.post("/v1/check", `{"guard": "api", "labels": {"user": 42}, "cost": 6}`).Want(t, 429, `"reason":"limited"`, "Retry-After: 360")
	f.post("/v1/check", `{"guard": "api", "labels": {"user": 43}, "cost": 1e300}`).Want(t, 429, "can never fit", "Retry-After: ")
	f.wantOutcomes("api", fusebox.Outcomes{Checked: 3, Limited: 2})
}

func TestBadInputGetsAClearErrorAndChargesNothing(t *testing.T) {
	f := newFixture(t, workerRules, nil)
	var many []string
	for i := range maxLabels + 1 {
		many = append(many, fmt.Sprintf(`"l%d": 1`, i))
	}
	for _, path := range []string{"/v1/check", "/v1/acquire"} {
		for body, want := range map[string]string{
			``: "valid JSON object", `[]`: "valid JSON object", `{"guard": `: "valid JSON object", `{"guard": "api"} {}`: "valid JSON object",
			strings.Repeat("[", maxBodyBytes): "valid JSON object",
			`{}`:                              "needs guard",
			"{\"guard\": \"api\", \"labels\": {\"user\": \"Ren\xe9\"}}": "in UTF-8",
			`{"guard": "apo"}`:                                              `no guard \"apo\"; did you mean`,
			`{"guard": 1}`:                                                  "guard: it must be a string",
			`{"guard": "api", "lables": {}}`:                                "lables: unknown field",
			`{"guard": "api", "labels": []}`:                                "labels: it must be an object",
			`{"guard": "api", "labels": {"user": {}}}`:                      "labels: user: it must be a string or a number",
			`{"guard": "api", "cost": -1}`:                                  "cost: it must be a whole number from 0",
			`{"guard": "api", "cost": 1.5}`:                                 "cost: it must be a whole number",
			`{"guard": "api", "cost": "1"}`:                                 "cost: it must be a whole number",
			`{"guard": "api", "priority": "urgent"}`:                        "not critical, high, normal or low",
			`{"guard": "api", "labels": {` + strings.Join(many, ",") + `}}`: "at most 32 labels",
			`{"guard": "api", "labels": {"user": "` + strings.Repeat("x", maxLabelBytes) + `"}}`: "over 4 KiB",
		} {
			f.post(path, body).Want(t, 400, want)
		}
		f.post(path, strings.Repeat(" ", maxBodyBytes+1)).Want(t, 413, "over 64 KiB")
		webtest.Do(&http.Client{Transport: f}, http.MethodPost, "http://fusebox"+path, io.NopCloser(webtest.Zeros{})).Want(t, 413, "over 64 KiB")
		f.get(path).Want(t, 405, "POST", "Allow: POST")
		f.post(path, `{"guard": "api"}`, "Origin: http://fusebox").Want(t, 403, "web page")
		f.post(path, `{"guard": "api"}`, "Sec-Fetch-Site: same-origin").Want(t, 403, "web page")
	}
	f.post("/v1/chek", "").Want(t, 404, "/v1/check")
	f.wantOutcomes("api", fusebox.Outcomes{})
}

// Java's HttpURLConnection sends this Accept unless told otherwise.
func TestAWorkerGetsJSONWhateverItAccepts(t *testing.T) {
	f := newFixture(t, workerRules, nil)
	const accept = "Accept: text/html, image/gif, image/jpeg, */*; q=0.2"
	f.post("/v1/acquire", `{"guard": "api", "cost": 11}`, accept).Want(t, 429, `"reason":"limited"`, "Content-Type: application/problem+json")
	f.post("/v1/done", `{}`, accept).Want(t, 400, `"status":400`)
}

func TestWorkersShareABulkheadAndABreaker(t *testing.T) {
	f := newFixture(t, workerRules, nil)
	const db = `{"guard": "db"}`
	first, second := f.acquire(db), f.acquire(db)
	f.post("/v1/acquire", db).Want(t, 503, "", "Fusebox-Reason: full")
	f.done(first, `"outcome": "success"`).Want(t, 200, "")
	f.done(second, `"outcome": "neutral"`).Want(t, 200, "")
	for range 2 {
		f.done(f.acquire(db), `"outcome": "failure", "error": "no route to host"`).Want(t, 200, "")
	}
	f.post("/v1/acquire", db).Want(t, 503, "", "Fusebox-Reason: open")
	f.wantOutcomes("db", fusebox.Outcomes{Success: 1, Neutral: 1, Failure: 2, Full: 1, Open: 1})
	if got := webtest.Status(f.box, "db").Breaker.LastError; got != "no route to host" {
		t.Errorf("the last error is %q", got)
	}
}

func TestAPermitEndsOnceAndOnlyAtItsInstance(t *testing.T) {
	f, other := newFixture(t, workerRules, nil), newFixture(t, workerRules, nil)
	permit := f.acquire(`{"guard": "db"}`)
	other.done(permit, `"outcome": "failure"`).Want(t, 404, "another instance")
	f.done(permit, `"outcome": "fine"`).Want(t, 400, "success, failure or neutral")
	f.done("", `"outcome": "failure"`).Want(t, 400, "needs permit")
	webtest.Must(t, f.reload(strings.Replace(workerRules, "5s", "6s", 1)))
	var accepted atomic.Int64
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			if f.done(permit, `"outcome": "failure"`).StatusCode == http.StatusOK {
				accepted.Add(1)
			}
		})
	}
	if workers.Wait(); accepted.Load() != 1 {
		t.Errorf("%d reports were accepted", accepted.Load())
	}
	f.wantOutcomes("db", fusebox.Outcomes{Failure: 1})
}

func TestAWorkerThatDiesLeaksNothing(t *testing.T) {
	for guard, lifetime := range map[string]time.Duration{"db": 5 * time.Second, "queued": time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, workerRules, nil)
			permit := f.acquire(`{"guard": "` + guard + `"}`)
			time.Sleep(lifetime - time.Millisecond)
			if webtest.Status(f.box, guard).InFlight != 1 {
				t.Errorf("the permit of %s ended early", guard)
			}
			time.Sleep(time.Millisecond)
			synctest.Wait()
			if s := webtest.Status(f.box, guard); s.Bulkhead.InUse != 0 || s.InFlight != 0 {
				t.Errorf("%s still has %d slots in use, and %d calls in flight", guard, s.Bulkhead.InUse, s.InFlight)
			}
			time.Sleep(lateReport)
			synctest.Wait()
			f.done(permit, `"outcome": "failure"`).Want(t, 404, "expired")
			if f.wantOutcomes(guard, fusebox.Outcomes{Neutral: 1}); len(f.permits.open)+f.permits.reserved+f.permits.overdue != 0 {
				t.Errorf("%d permits are open, and %d reserved", len(f.permits.open), f.permits.reserved)
			}
		})
	}
}

func TestWorkersQueueByPriorityAndLeaveWhenTheyHangUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, workerRules, nil)
		held := f.acquire(`{"guard": "queued"}`)
		ctx, hangUp := context.WithCancel(t.Context())
		r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://fusebox/v1/acquire", strings.NewReader(`{"guard": "queued", "priority": "critical"}`))
		go f.RoundTrip(r)
		order := make(chan string, 2)
		for _, priority := range []string{"low", "high"} {
			synctest.Wait()
			go func() {
				permit := f.acquire(`{"guard": "queued", "priority": "` + priority + `"}`)
				order <- priority
				f.done(permit, `"outcome": "success"`)
			}()
		}
		hangUp()
		synctest.Wait()
		f.done(held, `"outcome": "success"`)
		if synctest.Wait(); <-order != "high" {
			t.Error("the low priority went first")
		}
		f.wantOutcomes("queued", fusebox.Outcomes{Success: 3, Neutral: 1})
	})
}

func TestOpenPermitsAreBoundedAndEndAtShutdown(t *testing.T) {
	f := newFixture(t, workerRules, nil).listen()
	f.permits.most = 2
	const api = `{"guard": "api"}`
	f.post("/v1/acquire", `{"guard": "api", "cost": 11}`).Want(t, 429, "")
	first := f.acquire(api)
	f.acquire(api)
	f.post("/v1/acquire", api).Want(t, 503, "Too many permits", "Retry-After: 1")
	f.done(first, `"outcome": "success"`)
	f.post("/v1/acquire", api).Want(t, 200, "", "X-RateLimit-Remaining: 7")
	f.stop()
	f.wantOutcomes("api", fusebox.Outcomes{Success: 1, Neutral: 2, Limited: 1})
}

func TestDoneSettlesTheRealCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, workerRules, nil)
		const model = `{"guard": "model"}`
		permit := f.acquire(model)
		f.done(permit, `"outcome": "success", "settle": {"token": 30}`).Want(t, 400, `no limit \"token\"`)
		f.done(permit, `"outcome": "success", "settle": -1`).Want(t, 400, "whole number from 0")
		f.done(permit, `"outcome": "success", "settle": {"tokens": 30}`).Want(t, 200, "")
		f.done(f.acquire(model), `"outcome": "success", "settle": 500`).Want(t, 200, "")
		f.done(f.acquire(model), `"outcome": "success", "settle": null`).Want(t, 200, "")
		f.post("/v1/check", model).Want(t, 200, "", "X-RateLimit-Remaining: 270")

		permit = f.acquire(`{"guard": "api"}`)
		f.done(permit, `"outcome": "success", "settle": 5`).Want(t, 400, "no limit with settle")
		f.done(permit, `"outcome": "success"`).Want(t, 200, "")
	})
}

func TestOpenAPIDescribesTheBodiesAndResponses(t *testing.T) {
	f := newFixture(t, workerRules, nil)
	text := f.get("/v1/openapi.json").Want(t, 200, "").Text
	var spec struct {
		Paths map[string]struct {
			Post struct{ Responses map[string]json.RawMessage }
		}
		Components struct {
			Schemas map[string]struct{ Properties map[string]json.RawMessage }
		}
	}
	webtest.Must(t, json.Unmarshal([]byte(text), &spec))
	for name, path := range map[string]string{"Call": "/v1/check", "Done": "/v1/done"} {
		_, list, _ := strings.Cut(f.post(path, `{"other": 1}`).Text, "the fields are ")
		fields := strings.FieldsFunc(strings.Replace(list, " and ", " ", 1), func(c rune) bool { return !unicode.IsLetter(c) })
		if slices.Sort(fields); !slices.Equal(fields, slices.Sorted(maps.Keys(spec.Components.Schemas[name].Properties))) {
			t.Errorf("the schema %s does not have just the fields %v", name, fields)
		}
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	webtest.Must(t, err)
	compiler := jsonschema.NewCompiler()
	webtest.Must(t, compiler.AddResource("openapi.json", document))
	conforms := func(schema, text string) {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		webtest.Must(t, err)
		webtest.Must(t, compiler.MustCompile("openapi.json#/components/schemas/"+schema).Validate(value))
	}
	for _, c := range [][4]string{
		{"/v1/acquire", `{"guard": "db", "labels": {"a": 1}, "cost": 0, "priority": "low"}`, "Call", "Permit"},
		{"/v1/check", `{"guard": "api", "cost": 11}`, "Call", "Problem"},
		{"/v1/check", `{"guard": "none"}`, "Call", "Problem"},
		{"/v1/done", `{"permit": "x", "outcome": "neutral", "error": "e", "settle": {"tokens": 1}}`, "Done", "Problem"},
	} {
		res := f.post(c[0], c[1])
		conforms(c[2], c[1])
		conforms(c[3], res.Text)
		if spec.Paths[c[0]].Post.Responses[strconv.Itoa(res.StatusCode)] == nil {
			t.Errorf("%s does not list %d", c[0], res.StatusCode)
		}
	}
}

func TestWorkersThatDieAreNoHangOfTheDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, `{guards: {g: {timeout: 2s}}, decide: {}}`, nil)
		for i := range 1500 {
			permit := f.acquire(`{"guard": "g"}`)
			time.Sleep(100 * time.Millisecond)
			if dies := i > 300 && i%4 == 0; !dies {
				f.done(permit, `"outcome": "success"`).Want(t, 200, "")
			}
			if open := f.box.Status().Incidents; len(open) > 0 {
				t.Fatalf("after %d calls: %+v", i, open[0])
			}
		}
	})
}

func TestAFailureThatIsReportedLateIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, `{guards: {g: {timeout: 1s, breaker: {consecutive: 2}, bulkhead: {max: 1}}}, decide: {}}`, nil)
		f.permits.most = 2
		var hung []string
		for range 3 { // each needs the slot of the one before, and its room in the table
			hung = append(hung, f.acquire(`{"guard": "g"}`))
			time.Sleep(2 * time.Second)
		}
		f.done(hung[0], `"outcome": "failure"`).Want(t, 200, "")
		f.done(hung[1], `"outcome": "failure"`).Want(t, 200, "")
		f.done(hung[2], `"outcome": "failure"`).Want(t, 404, "expired")
		f.post("/v1/acquire", `{"guard": "g"}`).Want(t, 503, "", "Fusebox-Reason: open")
		f.wantOutcomes("g", fusebox.Outcomes{Timeout: 2, Neutral: 1, Open: 1})
	})
}

func TestAWorkersFailureCostsNothingButItsDeathKeepsTheEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, `{limits: {l: {rate: 1000/month, cost: 10, settle: llm}}, guards: {g: {limits: [l]}}, decide: {}}`, nil)
		f.done(f.acquire(`{"guard": "g"}`), `"outcome": "failure"`).Want(t, 200, "")
		f.acquire(`{"guard": "g"}`)
		time.Sleep(2 * permitLifetime)
		if d, err := f.box.Limiter("l").Peek(t.Context(), ""); d.Spent != 10 {
			t.Errorf("%d are spent (%v), want 10", d.Spent, err)
		}
	})
}
