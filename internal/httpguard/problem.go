package httpguard

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/admission"
)

// ReasonHeader carries the [Cause] of a response.
const ReasonHeader = "Fusebox-Reason"

// A Problem is an error response from Fusebox itself, in the format of RFC 9457.
type Problem struct {
	Title      string `json:"title"`
	Status     int    `json:"status"`
	Detail     string `json:"detail"`
	Reason     Cause  `json:"reason,omitempty"`
	Guard      string `json:"guard,omitempty"`
	Rule       string `json:"rule,omitempty"`
	RetryAfter int64  `json:"retry_after,omitempty"`
	// Estimate is how many more seconds a waiting visitor is likely to wait.
	Estimate int64 `json:"estimate,omitempty"`
}

// Hopeless reports whether a call would be rejected again, however long it waited.
func Hopeless(r *fusebox.Rejection) bool {
	if !errors.Is(r.Reason, fusebox.ErrLimited) || r.Quota.Limit != r.Rule || r.Rule == "" {
		return false
	}
	rate := r.Quota.Rate
	return r.RetryAfter == 0 || rate.N == 0 && rate.Per > 0 && !errors.Is(r, admission.ErrHeld)
}

// ProblemOf describes an error to a client. It leaves out the error's own
// text, which may name hosts that the client should not learn of.
func ProblemOf(err error) Problem {
	cause := CauseOf(err)
	p := Problem{Status: cause.Status(), Reason: cause, Detail: detail(cause)}
	if rejection, ok := errors.AsType[*fusebox.Rejection](err); ok {
		p.Guard = rejection.Guard
		p.Rule = rejection.Rule
		p.RetryAfter = max(1, seconds(rejection.RetryAfter))
		if Hopeless(rejection) {
			p.Detail = "A limit admits no such request, so waiting will not help."
			p.RetryAfter = 0
		}
	}
	if errors.Is(err, fusebox.ErrCost) {
		p.Detail = "This request costs more than the limit ever allows at once, so it can never fit."
		p.RetryAfter = 0
	}
	return p
}

func detail(cause Cause) string {
	switch cause {
	case Limited:
		return "There have been too many requests."
	case Open:
		return "The service has been failing, and is being given time to recover."
	case Full:
		return "The service is at its capacity."
	case Degraded:
		return "This feature is switched off for now."
	case Timeout:
		return "The service did not answer in time."
	default:
		return "The service could not be reached, or its answer broke off."
	}
}

// seconds rounds up.
func seconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Second) + 1
}

// SetHeaders sets Fusebox-Reason and Retry-After.
func (p Problem) SetHeaders(h http.Header) { p.setHeaders(&headerSetter{header: h}) }

func (p Problem) setHeaders(h *headerSetter) {
	if p.Reason != "" {
		h.set(ReasonHeader, string(p.Reason))
	}
	if p.RetryAfter > 0 {
		h.set("Retry-After", strconv.FormatInt(p.RetryAfter, 10))
	}
}

// A headerSetter sets a few headers whose names are canonical, with one allocation for all their values.
type headerSetter struct {
	header http.Header
	free   []string
}

func (h *headerSetter) set(name, value string) {
	const usual = 5
	if len(h.free) == 0 {
		h.free = make([]string, usual)
	}
	h.free[0] = value
	h.header[name], h.free = h.free[:1:1], h.free[1:]
}

// Write sends the problem as JSON, HTML or an RPC status, whichever suits r.
func (p Problem) Write(w http.ResponseWriter, r *http.Request) {
	if !IsRPCRequest(r) {
		p.WritePlain(w, r)
		return
	}
	p.SetHeaders(w.Header())
	p.writeRPC(w, r)
}

// WritePlain sends the problem with its HTTP status, also if r claims to be an RPC.
func (p Problem) WritePlain(w http.ResponseWriter, r *http.Request) {
	h := &headerSetter{header: w.Header()}
	p.setHeaders(h)
	p.Title = http.StatusText(p.Status)
	var body []byte
	if strings.Contains(first(r.Header["Accept"]), "text/html") {
		h.set("Content-Type", "text/html; charset=utf-8")
		body = p.page()
	} else {
		h.set("Content-Type", "application/problem+json")
		body = append(p.appendJSON(make([]byte, 0, usualBody)), '\n')
	}
	h.set("Cache-Control", "no-store")
	h.set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(p.Status)
	_, _ = w.Write(body) // fails only if the client has gone
}

// usualBody is room for most problems in JSON.
const usualBody = 208

// appendJSON appends what [json.Marshal] would give, which would take a fifth of a rejection's time.
func (p Problem) appendJSON(b []byte) []byte {
	b = appendJSONString(append(b, `{"title":`...), p.Title)
	b = strconv.AppendInt(append(b, `,"status":`...), int64(p.Status), 10)
	b = appendJSONString(append(b, `,"detail":`...), p.Detail)
	if p.Reason != "" {
		b = appendJSONString(append(b, `,"reason":`...), string(p.Reason))
	}
	if p.Guard != "" {
		b = appendJSONString(append(b, `,"guard":`...), p.Guard)
	}
	if p.Rule != "" {
		b = appendJSONString(append(b, `,"rule":`...), p.Rule)
	}
	if p.RetryAfter != 0 {
		b = strconv.AppendInt(append(b, `,"retry_after":`...), p.RetryAfter, 10)
	}
	if p.Estimate != 0 {
		b = strconv.AppendInt(append(b, `,"estimate":`...), p.Estimate, 10)
	}
	return append(b, '}')
}

// appendJSONString leaves to the library any text that needs escaping.
func appendJSONString(b []byte, text string) []byte {
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			quoted, _ := json.Marshal(text) //nolint:errchkjson // a string always encodes
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), text...), '"')
}

func (p Problem) page() []byte {
	text := p.Detail
	if p.RetryAfter > 0 {
		text += fmt.Sprintf(" Please try again in %v.", time.Duration(p.RetryAfter)*time.Second)
	}
	return fmt.Appendf(nil, `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>%[1]s</title>
<body style="font-family: system-ui, sans-serif; max-width: 36em; margin: 15vh auto; padding: 0 1em">
<h1>%[1]s</h1>
<p>%[2]s</p>
`, p.Title, html.EscapeString(text))
}
