package explain

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/units"
)

// Proxy says where the proxy listens, and how it finds the client's address.
func Proxy(c section.Proxy) []string {
	var s sentences
	scheme := "HTTP"
	if c.TLS != nil {
		scheme = "HTTPS"
	}
	s.addf("Serves %s on %s.", scheme, cmp.Or(c.Listen, section.DefaultListen))
	if len(c.TrustedProxies) == 0 {
		s.addf("Takes the peer for the client. Behind a load balancer, set trusted_proxies, or all clients have one address.")
	} else {
		s.addf("Takes the client's address from X-Forwarded-For when the peer is %s.", join(c.TrustedProxies, "or"))
	}
	s.callers(c.JWT, c.CORS)
	return s
}

// Upstream says where an upstream is, and what guards it.
func Upstream(u section.Upstream, rules fusebox.Rules) []string {
	var s sentences
	urls := join(u.AllURLs(), "or")
	if u.Guard == "" {
		s.addf("Calls %s, with no guard.", urls)
	} else {
		s.addf("Calls %s through the guard %s.", urls, u.Guard)
	}
	if u.Resolve > 0 {
		s.addf("Looks up its host names every %s; each address is a replica.", formatDuration(u.Resolve))
	}
	switch b := rules.Guards[u.Guard].Breaker; {
	case u.IsPool():
		rule := "which opens after 5 failures in a row; if all are open, all are used"
		if b != nil {
			rule = "by the guard's rule; requests are rejected only if all are open"
		}
		s.addf("Sends each request to the less busy of two replicas. Each has its own breaker, %s.", rule)
		if u.Health != "" {
			s.addf("While a replica's breaker is open, probes its %s; a pass starts the trials early.", u.Health)
		}
	case b != nil && u.Health != "":
		s.addf("While its breaker is open, probes %s every %s; a pass starts the trials early.", u.Health, formatDuration(b.ProbeEvery))
	}
	return append(s, upstreamSettings(u)...)
}

// upstreamSettings names the headers, but never their values.
func upstreamSettings(u section.Upstream) sentences {
	var s sentences
	if u.Path != "" {
		s.addf("Replaces each request's path with %s.", u.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(u.Headers)) {
		if u.Headers[name] == "" {
			s.addf("Removes the header %s.", name)
		} else {
			s.addf("Sets the header %s.", name)
		}
	}
	if u.Forwarded != nil && !*u.Forwarded {
		s.addf("Sends no Forwarded, X-Forwarded-* or X-Real-IP header, and none of the client's cookies.")
		if !slices.ContainsFunc(slices.Collect(maps.Keys(u.Headers)), isAuthorization) {
			s.addf("Passes on the client's Authorization header; to keep it back, set it to \"\" in headers.")
		}
	}
	if u.Protocol == section.HTTP1 {
		s.addf("Speaks only HTTP/1.1 to it.")
	}
	if u.IdleTimeout > 0 {
		s.addf("Reuses a connection that has been idle for up to %s.", formatDuration(u.IdleTimeout))
	}
	return s
}

func isAuthorization(name string) bool { return strings.EqualFold(name, "Authorization") }

// Route says what happens to the requests that match a route.
func Route(r section.Route) []string {
	var s sentences
	how := ""
	if r.Guard != "" {
		how = " through the guard " + r.Guard
	}
	if r.Priority != fusebox.Normal {
		how += " at " + r.Priority.String() + " priority"
	}
	s.addf("Sends requests to %s%s.", r.To[0], how)
	if r.StripPrefix != "" {
		s.addf("Removes %s from the start of the path.", r.StripPrefix)
	}
	if len(r.To) > 1 {
		which := "only if the request was never sent or its method is idempotent"
		if r.Idempotent {
			which = "even with a request that was already sent"
		}
		s.addf("If that is open or full, times out or fails, tries %s, %s.", join(r.To[1:], "and then"), which)
		if r.FailoverOnLimited {
			s.addf("Also goes on to the next, with any method, if an upstream responds 429 or its guard limits it.")
		}
	}
	for i, f := range r.Fallback {
		if causes := handledCauses(r.Fallback, i); len(causes) > 0 {
			s.addf("On %s, answers %s.", join(causes, "or"), describeResponse(f))
		}
	}
	if r.SharesLastGood() {
		s.addf("Serves one visitor's last good response to any other, whatever their addresses and cookies.")
	} else if slices.ContainsFunc(r.Fallback, func(f section.Fallback) bool { return f.LastGood > 0 }) {
		s.addf("Serves a last good response that is not public only to the address that it was for.")
	}
	return s
}

// handledCauses lists the causes that can reach the fallback at index i. A last good response may be missing, so it hides none.
func handledCauses(fallbacks []section.Fallback, i int) []httpguard.Cause {
	return slices.DeleteFunc(httpguard.Causes(), func(c httpguard.Cause) bool {
		return !fallbacks[i].Answers(c) || slices.ContainsFunc(fallbacks[:i], func(f section.Fallback) bool { return f.LastGood == 0 && f.Answers(c) })
	})
}

func describeResponse(f section.Fallback) string {
	if f.LastGood > 0 {
		return "with the last 200 response to the same GET, if it has one from the last " + formatDuration(f.LastGood)
	}
	status := "the cause's own status"
	if f.Status != 0 {
		status = strings.TrimSpace(units.FormatNumber(f.Status) + " " + http.StatusText(f.Status))
	}
	if f.File != "" {
		return status + " with the file " + f.File
	} else if f.Body != "" {
		return status + " with a body of " + units.FormatCount(len(f.Body), "byte")
	}
	return status + " with no body"
}
