package decide

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/proxy/route"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// statusHeader tells nginx the status that its client should get.
const statusHeader = "Fusebox-Status"

// serveAuth serves a gateway that relays a rejection whole. To such a gateway any 2xx is an admission,
// so a preflight that Fusebox answers goes on to the app, unless the gateway heeds statusHeader.
func serveAuth(w http.ResponseWriter, r *http.Request, snap *snapshot) *httpguard.Problem {
	p := checkForwarded(w, r, snap)
	if p == nil || allowPage(w.Header(), r, snap) {
		return nil
	}
	return p
}

// allowPage sets the CORS headers of a rejection. It reports whether they are instead the answer to a preflight.
func allowPage(h http.Header, r *http.Request, snap *snapshot) (isPreflight bool) {
	original := originalOf(r)
	if !snap.cors.IsPreflight(&original) {
		snap.cors.Allow(h, &original)
		return false
	}
	snap.cors.AllowPreflight(h, &original)
	h.Set(statusHeader, strconv.Itoa(http.StatusNoContent))
	return true
}

// originalOf returns the client's request, without its target.
func originalOf(r *http.Request) http.Request {
	return http.Request{
		Method: cmp.Or(last(r.Header["X-Forwarded-Method"]), r.Method),
		Host:   cmp.Or(last(r.Header["X-Forwarded-Host"]), r.Host),
		Header: r.Header,
	}
}

// serveNginx serves auth_request, which turns any rejection but 401 and 403 into 500.
// It sends no body: nginx would not read it, and so would close the connection.
func serveNginx(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	if p := checkForwarded(w, r, snap); p != nil {
		h := w.Header()
		if !allowPage(h, r, snap) {
			p.SetHeaders(h)
			h.Set(statusHeader, strconv.Itoa(p.Status))
		}
		w.WriteHeader(http.StatusForbidden)
	}
}

// checkForwarded decides on the request that r's X-Forwarded headers describe, and sets its quota headers.
func checkForwarded(w http.ResponseWriter, r *http.Request, snap *snapshot) *httpguard.Problem {
	line := snap.beginLine(accesslog.ViaAuth, r.Header)
	line.forwarded(r, snap)
	p := checkRoute(w, r, snap, line)
	line.end(p)
	return p
}

func checkRoute(w http.ResponseWriter, r *http.Request, snap *snapshot, line *logLine) *httpguard.Problem {
	target := last(r.Header["X-Forwarded-Uri"])
	switch {
	case target == "":
		return problemf(http.StatusBadRequest, "The gateway must send the request's path and query in X-Forwarded-Uri.")
	case strings.ContainsAny(target, "# "): // servers differ in where such a target ends
		return problemf(http.StatusBadRequest, "The request's target holds a space or a # that is not escaped.")
	}
	original := originalOf(r)
	match, guarded := snap.guardedRoute(&original, target)
	// The gateway forwards the target as it is, and the app may not resolve its dot segments. No reading may escape its guard.
	readings, unambiguous := route.Unresolved(target)
	for _, reading := range readings {
		if other, ok := snap.guardedRoute(&original, reading); ok && !guarded {
			match, guarded = other, true
		} else if ok && !snap.countedAlike(match, other) {
			unambiguous = false
		}
	}
	if !unambiguous {
		return problemf(http.StatusBadRequest, "The dot segments in the request's path make its route ambiguous.")
	} else if !guarded {
		return nil
	}
	original.Pattern = match.Pattern
	claims := snap.tokens.Labels(r.Header)
	guard := snap.cors.Mark(snap.routeGuards[match.Index], &original)
	guard = httpguard.WithRequestLabels(guard, true, func(name string) string {
		switch wildcard, inPath := strings.CutPrefix(name, "path."); {
		case inPath:
			return match.Value(wildcard)
		case strings.HasPrefix(name, "query."):
			_, query, _ := strings.Cut(target, "?")
			return httpguard.Label(&http.Request{URL: &url.URL{RawQuery: query}}, name, nil)
		case strings.HasPrefix(name, label.JWTPrefix):
			return claims[name]
		case name == "ip":
			return clientOf(r, snap.Routes.Trusted)
		}
		return httpguard.Label(&original, name, nil)
	})
	line.routed(match.Pattern)
	line.asks(guard, 1)
	return check(w, r, guard, line)
}

// guardedRoute returns the route of r with this target, unless it has none or that has no guard.
func (s *snapshot) guardedRoute(r *http.Request, target string) (route.Match, bool) {
	match, ok := s.Routes.Match(r.Method, r.Host, target)
	return match, ok && s.cfg.Routes[match.Index].Guard != ""
}

// countedAlike reports whether two matches have one route, and give its guard the same labels.
func (s *snapshot) countedAlike(a, b route.Match) bool {
	return a.Index == b.Index && !slices.ContainsFunc(s.routeGuards[a.Index].Labels(), func(name string) bool {
		wildcard, inPath := strings.CutPrefix(name, "path.")
		return inPath && a.Value(wildcard) != b.Value(wildcard)
	})
}

// last returns the value that the gateway wrote, even if it kept the client's own before it.
func last(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// clientOf returns the client's address. The last entry of X-Forwarded-For is the gateway's
// own peer. Those before it are believed only as far as trusted proxies wrote them.
func clientOf(r *http.Request, trusted clientip.Trusted) string {
	lines := r.Header["X-Forwarded-For"]
	line := last(lines)
	comma := strings.LastIndexByte(line, ',')
	peer := strings.TrimSpace(line[comma+1:])
	if addr, _ := netip.ParseAddr(peer); addr.Is4() && !trusted.Contains(addr) {
		return peer // IPv4 has one spelling
	}
	var before []string
	if len(trusted) > 0 && len(lines) > 0 {
		before = append(slices.Clone(lines[:len(lines)-1]), line[:max(comma, 0)])
	}
	if client := trusted.Client(peer, before); client != "" {
		return client
	}
	return trusted.Client(r.RemoteAddr, nil)
}
