package proxy

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/proxy/lastgood"
	"github.com/fusebox/fusebox/internal/proxy/route"
)

// callerLabels lists the header and cookie labels of a route's guards, which tell one caller from another.
func (r *compiledRoute) callerLabels() []string {
	var labels []string
	for _, g := range r.guards() {
		for _, label := range g.Labels() {
			if strings.HasPrefix(label, "header.") || strings.HasPrefix(label, "cookie.") && !r.SharesLastGood() {
				labels = append(labels, label)
			}
		}
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

// beginLastGood returns the request as the store knows it, or nil if the store has no part in it.
func (x *exchange) beginLastGood() *lastgood.Request {
	head := x.r.Method == http.MethodHead
	if x.route.keepFor == 0 || x.r.Method != http.MethodGet && !head {
		return nil
	}
	if x.upload != nil || x.upgrade != "" || x.session != nil {
		return nil
	}
	// The key has the headers that upstreams are sent, and every value, not only the one that a limit reads.
	h := httproom.WithoutCookies(x.out.Header)
	parts := []string{
		x.route.Match, strings.Join(x.route.To, "\n"), strings.ToLower(x.r.Host), x.path, x.r.URL.RawQuery,
		strings.Join(h["X-Forwarded-Host"], "\n"), strings.Join(h["X-Forwarded-Proto"], "\n"),
	}
	for _, label := range x.route.keyLabels {
		source, name, _ := strings.Cut(label, ".")
		values := h.Values(name)
		if source == "cookie" {
			values = nil
			for _, cookie := range x.out.CookiesNamed(name) {
				values = append(values, cookie.Value)
			}
		}
		parts = append(append(parts, label, x.label(label), strconv.Itoa(len(values))), values...)
	}
	return x.snapshot.lastGood.Begin(lastgood.Identity{
		URL: canonicalURL(x.r.Host, x.path, x.r.URL.RawQuery), Parts: parts, Address: x.address(), Header: h,
		Head: head, Shared: x.route.SharesLastGood(),
	})
}

func canonicalURL(host, path, query string) string { return route.Canonical(host, path) + "?" + query }

// address returns where a request came from. Behind a trusted proxy that is all of its
// X-Forwarded-For, since the upstream may believe more of that than the label ip does.
func (x *exchange) address() string {
	if chain := x.r.Header["X-Forwarded-For"]; x.trustedPeer && len(chain) > 0 {
		return strings.Join(chain, ", ")
	}
	return x.out.Header.Get("X-Forwarded-For")
}

// invalidateLastGood deletes what a successful write, on any route, has outdated (RFC 9111, section 4.4).
func (x *exchange) invalidateLastGood(res *http.Response) {
	store := x.snapshot.lastGood
	if store == nil || res.StatusCode >= http.StatusBadRequest {
		return
	}
	switch x.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return
	}
	store.Invalidate(canonicalURL(x.r.Host, x.path, x.r.URL.RawQuery))
	for _, name := range []string{"Location", "Content-Location"} {
		other, err := url.Parse(res.Header.Get(name))
		if err == nil && (other.Host == "" || strings.EqualFold(other.Host, x.r.Host)) {
			other = x.r.URL.ResolveReference(other)
			store.Invalidate(canonicalURL(x.r.Host, other.EscapedPath(), other.RawQuery))
		}
	}
}

// record shows the store an upstream's response, whose end-to-end headers are h.
func (x *exchange) record(res *http.Response, h http.Header) *lastgood.Recording {
	x.invalidateLastGood(res)
	// JSON lines that end are a document like any other.
	live := httpguard.IsStream(res.StatusCode, res.Header) && !httpguard.IsJSONLines(res.Header)
	if x.lastGood == nil || x.problem.Reason != "" || live {
		return nil
	}
	return x.snapshot.lastGood.Observe(x.lastGood, res, httproom.WithoutCookies(h), x.route.keepFor)
}

// lastGoodFallback returns f with the last good response to the request, or nil if there is none.
func (x *exchange) lastGoodFallback(f *fallback) *fallback {
	if x.lastGood == nil {
		return nil
	}
	stored, body, ok := x.snapshot.lastGood.Get(x.lastGood, f.LastGood)
	if !ok {
		return nil
	}
	header := http.Header{"Content-Type": nil} // or net/http would guess one
	maps.Copy(header, stored)
	header["Cache-Control"] = f.header["Cache-Control"]
	delete(header, httpguard.ReasonHeader)
	return &fallback{Fallback: f.Fallback, status: http.StatusOK, header: header, body: body}
}
