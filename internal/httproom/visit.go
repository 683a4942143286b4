// Package httproom is the HTTP side of a waiting room, for the middleware and the proxy: its cookie and its page.
package httproom

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/room"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// A Visit is one request's way through a waiting room. A nil Visit, of a guard that has none, lets it pass.
type Visit struct {
	entrance *entrance.Entrance
	request  *http.Request
	chain    *chain.Request
	verdict  room.Verdict
	running  bool // the room has let it pass, and not been told of its response
	answered bool // the site's response must not be replaced
}

// Arrive decides a request, whose priority is that of ctx. If it is part of a visit
// that has begun, the calls made with ctx go before those of other requests.
func Arrive(ctx context.Context, e *entrance.Entrance, r *http.Request) *Visit {
	if e == nil {
		return nil
	}
	// A browser sends no cookie with a preflight, nor does a service whose request a room further up has admitted.
	preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
	request := chain.Of(ctx)
	if preflight || request.Inherited() && request.InVisit() {
		return nil
	}
	critical := fusebox.PriorityOf(ctx) == fusebox.Critical
	v := &Visit{entrance: e, request: r, chain: request}
	v.verdict = e.Room.Arrive(e.Now(), ticketOf(e, r), critical)
	v.running = !v.Waiting()
	if v.Waiting() {
		e.OnWait(e.Now())
	}
	if v.verdict.Standing == room.Later {
		v.chain.SetVisit(time.Unix(0, v.verdict.Began))
	}
	return v
}

// Waiting reports whether the response is to be that of [Visit.Write].
func (v *Visit) Waiting() bool {
	return v != nil && v.verdict.Standing == room.Waiting && !v.answered
}

// Responded is told the status of the site's response, before that is sent.
// A visitor whose first request was shed further down, or met an outage, is [Visit.Waiting] from then on.
// But a request that may have had an effect is never told to come again: it only gets a place in the line.
func (v *Visit) Responded(status int) {
	if v == nil || !v.running {
		return
	}
	v.answered = !httpguard.IsIdempotent(v.request.Method)
	switch {
	case status < http.StatusInternalServerError:
		v.done(room.Served)
	case v.chain.Shed():
		v.done(room.Shed)
	default:
		v.done(room.Failed)
	}
}

// Rejected is [Visit.Responded] for a request that a guard rejected or ended.
func (v *Visit) Rejected(cause httpguard.Cause) {
	switch {
	case v == nil || !v.running:
	case cause == httpguard.Full:
		v.done(room.Shed)
	case cause == httpguard.Open:
		v.done(room.Failed)
	case cause == httpguard.Limited, cause == httpguard.Degraded, v.request.Context().Err() != nil:
		v.done(room.Declined)
	default: // it may have reached the site
		v.answered = !httpguard.IsIdempotent(v.request.Method)
		v.done(room.Failed)
	}
}

// End must follow [Arrive]. It counts a request that came to no response, as after a panic.
func (v *Visit) End() { v.done(room.Served) }

func (v *Visit) done(outcome room.Outcome) {
	if v != nil && v.running {
		v.running = false
		v.verdict = v.entrance.Room.Done(v.entrance.Now(), v.verdict, outcome)
	}
}

// TellsToWait reports whether a response is a waiting room's.
func TellsToWait(h http.Header) bool {
	return h.Get(httpguard.ReasonHeader) == string(httpguard.Waiting)
}

// SetCookie adds the visitor's cookie to a response, if it has changed and no cache may give the response to others.
func (v *Visit) SetCookie(h http.Header) {
	if v == nil || v.verdict.Ticket.ID == 0 || isPublic(h) {
		return
	}
	r := v.request
	cookie := http.Cookie{
		Name: v.entrance.Cookie, Value: v.entrance.Token(v.verdict.Ticket), Path: "/",
		HttpOnly: true, SameSite: http.SameSiteLaxMode,
		// A client that lies about this loses only its own cookie.
		Secure: r.TLS != nil || strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https"),
	}
	others := h["Set-Cookie"] // which may belong to a stored response
	h["Set-Cookie"] = append(others[:len(others):len(others)], cookie.String())
}

func isPublic(h http.Header) bool {
	for _, line := range h["Cache-Control"] {
		for item := range strings.SplitSeq(line, ",") {
			name, _, _ := strings.Cut(strings.TrimSpace(item), "=")
			if strings.EqualFold(name, "public") || strings.EqualFold(name, "s-maxage") {
				return true
			}
		}
	}
	return false
}

// ticketOf returns the first good ticket among the request's cookies, or the zero one.
func ticketOf(e *entrance.Entrance, r *http.Request) room.Ticket {
	const most = 4 // a browser may have one for each of a few paths and domains
	cookies := r.CookiesNamed(e.Cookie)
	for _, cookie := range cookies[:min(len(cookies), most)] {
		if t := e.Read(cookie.Value); t.ID != 0 {
			return t
		}
	}
	return room.Ticket{}
}
