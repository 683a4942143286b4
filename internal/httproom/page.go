package httproom

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/units"
)

//go:embed page.html
var builtInPage string

// reloadWithFragment is needed since, for an address with a fragment, Refresh only scrolls.
const reloadWithFragment = `<script>if (location.href.includes("#")) setTimeout(() => location.reload(), %d)</script>`

// Problem describes the wait.
func (v *Visit) Problem() httpguard.Problem {
	return httpguard.Problem{
		Status: http.StatusServiceUnavailable, Reason: httpguard.Waiting, Guard: v.entrance.Guard, Rule: "waiting_room",
		Detail: "The service is at its capacity, and admits visitors in order of arrival. The wait is " +
			inWords(v.verdict.Estimate) + ". Keep this response's cookie, which holds your place.",
		RetryAfter: seconds(v.verdict.RetryAfter), Estimate: seconds(v.verdict.Estimate),
	}
}

// Write tells the visitor to wait.
func (v *Visit) Write(w http.ResponseWriter) {
	r, h, problem := v.request, w.Header(), v.Problem()
	h.Set("Cache-Control", "no-store")
	v.SetCookie(h)
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		problem.Write(w, r)
		return
	}
	page := fillIn(cmp.Or(v.entrance.Page.Text(v.entrance.Now()), builtInPage), v.verdict.Estimate)
	if r.Method == http.MethodGet {
		page += fmt.Sprintf(reloadWithFragment, 1000*problem.RetryAfter)
	}
	problem.SetHeaders(h)
	h.Set("Refresh", refresh(r, problem.RetryAfter)) // so that any page reloads itself
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Length", strconv.Itoa(len(page)))
	w.WriteHeader(problem.Status)
	_, _ = w.Write([]byte(page)) // fails only if the client has gone
}

// fillIn also takes names with spaces around them, as HTML formatters write them.
func fillIn(page string, estimate time.Duration) string {
	var pairs []string
	for _, field := range [...]struct{ name, value string }{
		{"estimate", inWords(estimate)},
		{"seconds", strconv.FormatInt(seconds(estimate), 10)},
		{"minutes", strconv.FormatInt((seconds(estimate)+59)/60, 10)},
	} {
		pairs = append(pairs, "{{"+field.name+"}}", field.value, "{{ "+field.name+" }}", field.value)
	}
	return strings.NewReplacer(pairs...).Replace(page)
}

// refresh returns the Refresh header. A form must not be sent again by itself, so its visitor goes back to the form.
func refresh(r *http.Request, after int64) string {
	value := strconv.FormatInt(after, 10)
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return value
	}
	from, err := url.Parse(r.Referer())
	if err != nil || from.Host != r.Host {
		return value + "; url=/"
	}
	return value + "; url=/" + strings.TrimLeft(from.RequestURI(), "/") // two slashes would name a host
}

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// inWords rounds an estimate up, so that it claims no more precision than it has.
func inWords(d time.Duration) string {
	upTo := func(unit time.Duration) int { return int((d + unit - 1) / unit) }
	switch {
	case d <= 5*time.Second:
		return "a few seconds"
	case d <= 55*time.Second:
		return "about " + units.FormatCount(5*upTo(5*time.Second), "second")
	case d <= 2*time.Hour:
		return "about " + units.FormatCount(upTo(time.Minute), "minute")
	}
	return "about " + units.FormatCount(upTo(time.Hour), "hour")
}
