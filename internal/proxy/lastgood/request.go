package lastgood

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/fetch"
)

// A Request is a GET or a HEAD, as a store tells it from others.
type Request struct {
	Identity

	target, resource           key
	targetFetch, resourceFetch fetch.Fetch[key]
}

// An Identity is what sets a request apart.
type Identity struct {
	// URL is the same for every spelling of the request's URL: see [Store.Invalidate].
	URL string
	// Parts, such as the route and the exact path, must all be equal for a response to be served.
	Parts []string
	// Address says where the request came from.
	Address string
	// Header is what upstreams are sent.
	Header http.Header
	// Head is set for a HEAD, whose response has no body to keep.
	Head bool
	// Shared declares that the response is the same for everybody, and may be served stale.
	Shared bool
}

// Begin returns a request. Call it before the request is sent, and end the request once.
func (s *Store) Begin(id Identity) *Request {
	r := &Request{Identity: id, target: targetKey(id.URL)}
	// What was kept as shared must be out of reach once a reload takes that back.
	r.resource = sha256.Sum256(appendParts(strconv.AppendBool([]byte{'r'}, id.Shared), id.Parts))
	r.targetFetch = s.fetches.Begin(r.target)
	r.resourceFetch = s.fetches.Begin(r.resource)
	return r
}

// End declares that the store has seen all of the request's response.
func (r *Request) End() {
	r.targetFetch.End()
	r.resourceFetch.End()
}

func targetKey(url string) key { return sha256.Sum256([]byte("t" + url)) }

// appendParts appends each part after its length, so that no two lists give the same bytes.
func appendParts(b []byte, parts []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(parts)))
	for _, part := range parts {
		b = append(binary.AppendUvarint(b, uint64(len(part))), part...)
	}
	return b
}

// responseKey returns the key of r's response. Any header could hold a credential, so unless
// the response is public its key has the address, and all headers but those that are known to name no user.
func (r *Request) responseKey(resource *entry, public bool) key {
	b := binary.AppendUvarint([]byte{'v'}, resource.id)
	for _, name := range resource.vary {
		b = appendParts(b, r.Header[name])
	}
	if public {
		return sha256.Sum256(append(b, 'p'))
	}
	b = appendParts(append(b, 'u'), []string{r.Address})
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if !namesNoUser(name) {
			b = appendParts(appendParts(b, []string{name}), r.Header[name])
		}
	}
	return sha256.Sum256(b)
}

// namesNoUser reports whether a header is one that browsers, proxies or tracers add to anybody's request.
func namesNoUser(name string) bool {
	switch name {
	case "Accept", "Accept-Charset", "Accept-Encoding", "Accept-Language", "Cache-Control", "Content-Length",
		"Content-Type", "Dnt", "If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since",
		"Origin", "Pragma", "Priority", "Range", "Referer", "Sec-Gpc", "Sec-Purpose", "Te",
		"Upgrade-Insecure-Requests", "User-Agent", "X-Requested-With":
		return true
	case "Cdn-Loop", "Cf-Ray", "Via", "X-Amz-Cf-Id", "X-Request-Start":
		return true
	case "X-Forwarded-For": // the address stands for it, without the hop that differs between load balancers
		return true
	case "B3", "Sentry-Trace", "Traceparent", "Tracestate", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"X-Correlation-Id", "X-Request-Id":
		return true
	}
	return strings.HasPrefix(name, "Sec-Ch-") || strings.HasPrefix(name, "Sec-Fetch-") || strings.HasPrefix(name, "X-B3-")
}

// namesVisitor reports whether a header holds cookies or the client's address, which a shared response ignores.
func namesVisitor(name string) bool {
	switch name {
	case "Cookie", "Forwarded", "X-Forwarded-For", "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip":
		return true
	}
	return false
}

// hasCredentials reports whether a request has a header that is known to hold a credential, cookies aside.
func hasCredentials(h http.Header) bool {
	for name := range h {
		name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		if name == "authorization" || strings.HasSuffix(name, "-key") || strings.HasSuffix(name, "-token") {
			return true
		}
	}
	return false
}

// anonymous reports whether a request has neither a known credential nor cookies.
func (r *Request) anonymous() bool { return !hasCredentials(r.Header) && r.Header["Cookie"] == nil }
