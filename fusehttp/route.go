package fusehttp

import (
	"cmp"
	"net/http"
	"path"
	"strings"

	"github.com/go-chi/chi/v5"
)

// A route is where a request is going. A router tells that, in the request, only once it has picked the
// handler. Middleware that runs earlier, as with chi's Use or around a whole router, has to ask the router.
type route struct {
	pattern string
	params  *chi.Context // nil unless chi was asked
}

// routeOf returns the route of a request that is about to be given to next.
func routeOf(r *http.Request, next http.Handler) route {
	switch router := next.(type) {
	case *http.ServeMux:
		_, pattern := router.Handler(r)
		return route{pattern: pattern}
	case chi.Routes:
		if chi.RouteContext(r.Context()) == nil {
			return findInChi(router, r.Method, routingPath(r))
		}
	}
	state := chi.RouteContext(r.Context())
	if state == nil || state.Routes == nil {
		return route{pattern: r.Pattern}
	}
	method := cmp.Or(state.RouteMethod, r.Method)
	if len(state.RoutePatterns) == 0 { // the root router has not looked yet
		return findInChi(state.Routes, method, cmp.Or(state.RoutePath, routingPath(r)))
	}
	// On the way into a mounted router, chi moves the wildcard's value to RoutePath.
	mount, wild := strings.CutSuffix(r.Pattern, "/*")
	entering := wild && state.RoutePath != "" && state.URLParam("*") == ""
	if !entering {
		return route{pattern: r.Pattern}
	}
	found := findInChi(state.Routes, method, firstSegments(routingPath(r), strings.Count(mount, "/"))+state.RoutePath)
	found.pattern = cmp.Or(found.pattern, r.Pattern)
	return found
}

// param returns the value of one of the pattern's wildcards.
func (rt route) param(r *http.Request, name string) string {
	if rt.params == nil {
		return r.PathValue(name)
	}
	return cmp.Or(rt.params.URLParam(name), r.PathValue(name))
}

func findInChi(router chi.Routes, method, target string) route {
	params := chi.NewRouteContext()
	pattern := router.Find(params, method, target)
	if pattern == "" {
		return route{}
	}
	// chi spells Request.Pattern without a final slash, and a route must have one name wherever it is guarded.
	return route{cmp.Or(strings.TrimRight(pattern, "/"), "/"), params}
}

// routingPath returns the path by which chi routes a request, unless its middleware has chosen another.
func routingPath(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.Path, "/") }

// firstSegments returns "/a/b" for "/a/b/c" and 2.
func firstSegments(target string, n int) string {
	segments := strings.Split(path.Clean(target), "/") // the first is empty
	return strings.Join(segments[:min(n+1, len(segments))], "/")
}
