package guidetest

import (
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// spend makes calls one after another.
func spend(calls int, pause time.Duration, call func() webtest.Result) tally {
	got := tally{}
	for range calls {
		got[outcome(call())]++
		time.Sleep(pause)
	}
	return got
}

func (s *site) wantExactly(what string, got, want tally) {
	s.t.Helper()
	if !maps.Equal(got, want) {
		s.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// wantUsage checks what the keys would be billed for, most first.
func (s *site) wantUsage(limit string, want ...int64) {
	s.t.Helper()
	time.Sleep(time.Second)
	var got []int64
	webtest.Must(s.t, s.box.Limiter(limit).Usage(s.t.Context(), "current", func(u fusebox.KeyUsage) error {
		if u.Spent > 0 {
			got = append(got, u.Spent)
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		s.t.Errorf("the usage is %v, want %v", got, want)
	}
}

// wantPlans takes the headers of a customer on the free plan, and of one who pays.
func (s *site) wantPlans(free, paying string) {
	s.t.Helper()
	const pause = 20 * time.Millisecond // keeps to the limit by the second
	as := func(header string) func() webtest.Result {
		return func() webtest.Result { return s.get(1, "/", header) }
	}
	s.wantExactly("the free plan", spend(1010, pause, as(free)), tally{"200": 1000, "429 limited": 10})
	s.wantExactly("the paid plan", spend(1010, pause, as(paying)), tally{"200": 1010})
	s.get(1, "/").Want(s.t, 429, "")
	s.get(1, "/healthz").Want(s.t, 200, "")
	s.wantUsage("monthly", 1010, 1000)
	burst := s.start(500, time.Second, func(int) webtest.Result { return s.get(1, "/", paying) })
	s.want("a burst", burst(), 0.7, "429 limited")
}

func quotaByKey(s *site) { s.wantPlans("X-API-Key: other-key", "X-API-Key: acme-key") }

func quotaByToken(s *site) {
	pro := jwttest.Claims{"sub": "acme", "plan": "pro"}
	s.wantPlans(s.issuer.Header(s.t, jwttest.Claims{"sub": "other"}), s.issuer.Header(s.t, pro))
	s.get(1, "/", jwttest.NewKey(s.t, "1").Header(s.t, pro)).Want(s.t, 429, "")
}

func errorsAreFree(s *site) {
	const key = "X-API-Key: acme-key"
	s.get(1, "/", key).Want(s.t, 200, "")
	s.get(1, "/status/401", "X-API-Key: made-up").Want(s.t, 401, "")
	s.become(brokenApp)
	s.want("the outage", s.browse(10*time.Second, "/", key), 0.5, "503 open")
	s.wantUsage("monthly", 1)
}

const (
	chatPath   = "/v1/chat/completions"
	chatUsage  = `{"choices": [], "usage": {"prompt_tokens": 500, "completion_tokens": 1000, "total_tokens": 1500}}`
	acmeBearer = "Authorization: Bearer acme-key"
)

func tokenBudget(s *site) {
	s.post(1, chatPath, `{"stream": true}`, acmeBearer).Want(s.t, 200, "[DONE]")
	s.wantUsage("tokens", 1500)
	// The last call is admitted while the estimate of 4,000 is left, at 996,000.
	got := spend(700, 0, func() webtest.Result { return s.post(1, chatPath, "{}", acmeBearer) })
	s.wantExactly("a million tokens", got, tally{"200": 664, "429 limited": 36})
	s.wantUsage("tokens", 665*1500)
}

func madeUpKeys(s *site) {
	s.post(1, chatPath, "{}", "Authorization: Bearer made-up").Want(s.t, 429, "")
	s.post(1, chatPath, "{}").Want(s.t, 429, "")
	s.post(1, "/v1/files", "{}", acmeBearer).Want(s.t, 404, "")
	if n := s.reached.Load(); n > 0 {
		s.t.Errorf("%d requests reached the provider", n)
	}
}
