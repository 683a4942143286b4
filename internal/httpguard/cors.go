package httpguard

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/label"
)

const (
	anyOrigin     = "*"
	exposeHeaders = "Access-Control-Expose-Headers"
	// exposed are the headers that Fusebox sets. A page sees none of them unless they are listed.
	exposed = "Retry-After, " + ReasonHeader + ", X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, " +
		"RateLimit-Policy, RateLimit, Grpc-Status, Grpc-Message, Grpc-Retry-Pushback-Ms"
)

// CORS lists the origins whose pages may read the responses that Fusebox makes, as [ParseOrigin] spells them.
// With none it does nothing.
type CORS []string

// ParseOrigin returns an origin as a browser sends it, or "*" for any.
func ParseOrigin(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == anyOrigin {
		return text, nil
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme == "" || u.Hostname() == "" || u.User != nil || u.Path+u.RawQuery+u.Fragment != "" {
		return "", fmt.Errorf("%q is not an origin; write a scheme and a host, such as https://shop.example", text)
	}
	if strings.Contains(u.Host, "*") {
		return "", fmt.Errorf(`%q has a wildcard; list each origin, or write "*" alone for any`, text)
	}
	defaultPort := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	host, err := idna.ToASCII(Host(u.Host, defaultPort))
	if err != nil {
		return "", fmt.Errorf("%q is not an origin: %w", text, err)
	}
	return u.Scheme + "://" + host, nil
}

// allowed returns the Access-Control-Allow-Origin for a request, or "" if its origin is not listed.
func (c CORS) allowed(request http.Header) string {
	switch origin := request.Get("Origin"); {
	case origin == "":
	case slices.Contains(c, origin):
		return origin
	case slices.Contains(c, anyOrigin):
		return anyOrigin
	}
	return ""
}

// IsPreflight reports whether r is the preflight of a page on a listed origin.
func (c CORS) IsPreflight(r *http.Request) bool {
	return len(c) > 0 && isPreflight(r) && c.allowed(r.Header) != ""
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.ContentLength == 0 &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}

// Mark tells g if r is a preflight. A browser sends that without credentials, so a limit whose key it lacks
// does not count it. One from a listed origin also spends nothing of what its real request will need.
func (c CORS) Mark(g fusebox.Guard, r *http.Request) fusebox.Guard {
	switch {
	case !isPreflight(r):
		return g
	case c.IsPreflight(r):
		return g.By(label.Preflight, label.CountApart)
	}
	return g.By(label.Preflight, "true")
}

// Allow lets the page that sent r read a response of Fusebox's own, whose header is h.
func (c CORS) Allow(h http.Header, r *http.Request) {
	if len(c) == 0 {
		return
	}
	addToList(h, "Vary", "Origin") // also without the rest, or a cache would give this response to a listed origin
	origin := c.allowed(r.Header)
	if origin == "" {
		return
	}
	h.Set("Access-Control-Allow-Origin", origin)
	if origin != anyOrigin {
		h.Set("Access-Control-Allow-Credentials", "true")
	}
	addToList(h, exposeHeaders, exposed)
}

// AllowPreflight sets the headers that let a preflight's real request come, which can then be told why
// it is rejected. A page learns nothing from a preflight that fails. The status must be 204.
func (c CORS) AllowPreflight(h http.Header, r *http.Request) {
	c.Allow(h, r)
	h.Del(exposeHeaders)
	addToList(h, "Vary", "Access-Control-Request-Method, Access-Control-Request-Headers")
	h.Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
	if names := r.Header["Access-Control-Request-Headers"]; len(names) > 0 {
		h.Set("Access-Control-Allow-Headers", strings.Join(names, ", "))
	}
}

// AnswerPreflight responds to r if it is a preflight from a listed origin, and reports whether it did.
func (c CORS) AnswerPreflight(w http.ResponseWriter, r *http.Request) bool {
	if !c.IsPreflight(r) {
		return false
	}
	c.AllowPreflight(w.Header(), r)
	w.WriteHeader(http.StatusNoContent)
	return true
}

// addToList keeps a header on one line, since nginx passes on only one. Its old values may be shared.
func addToList(h http.Header, name, items string) {
	if !slices.Contains(h[name], items) {
		h.Set(name, strings.Join(append(slices.Clip(h[name]), items), ", "))
	}
}
