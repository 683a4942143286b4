package lastgood

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const forever = time.Duration(math.MaxInt64)

// directives are the items of a header's comma-separated list: their arguments, by their names in canonical case.
type directives map[string]string

func parseDirectives(lines []string) directives {
	d := directives{}
	for _, line := range lines {
		quoted := false
		for item := range strings.SplitSeq(line, ",") {
			name, argument, _ := strings.Cut(item, "=")
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			// What is inside quotes counts only against keeping the response.
			if name != "" && !d.has(name) && (!quoted || name != "Public") {
				d[name] = strings.Trim(argument, "\" \t")
			}
			quoted = quoted != (strings.Count(item, `"`)%2 == 1)
		}
	}
	return d
}

func (d directives) has(name string) bool {
	_, ok := d[name]
	return ok
}

// usableFor returns how long from now a response may stand in for an upstream that fails, by RFC 9111 and RFC 5861.
func usableFor(control directives, h http.Header) time.Duration {
	fresh := lifetime(control, h) - seconds(h.Get("Age"))
	switch {
	case control.has("No-Cache"):
		return 0
	case control.has("Must-Revalidate"), control.has("Proxy-Revalidate"), control.has("S-Maxage"):
		return fresh
	case control.has("Stale-If-Error"):
		return fresh + seconds(control["Stale-If-Error"])
	}
	return forever
}

// lifetime returns the age at which a response becomes stale.
func lifetime(control directives, h http.Header) time.Duration {
	for _, name := range []string{"S-Maxage", "Max-Age"} {
		if control.has(name) {
			return seconds(control[name])
		}
	}
	expires, err := http.ParseTime(h.Get("Expires"))
	if err != nil {
		return 0
	}
	date, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		date = time.Now()
	}
	return min(max(expires.Sub(date), 0), math.MaxInt32*time.Second)
}

// seconds reads a count of seconds. One that is too large is the largest, and anything else is none.
func seconds(text string) time.Duration {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0
	}
	return time.Duration(n) * time.Second
}

// confirms reports whether a 304, or the response to a HEAD, is about the stored response.
// A 304 that leaves out its validator is about the copy that the request asked about.
func confirms(res *http.Response, request, stored http.Header) bool {
	tag := res.Header.Get("Etag")
	modified := res.Header.Get("Last-Modified")
	if tag == "" && modified == "" && res.StatusCode == http.StatusNotModified {
		tag = request.Get("If-None-Match")
		modified = request.Get("If-Modified-Since")
	}
	if tag != "" {
		return strings.TrimPrefix(tag, "W/") == strings.TrimPrefix(stored.Get("Etag"), "W/")
	}
	return modified != "" && modified == stored.Get("Last-Modified")
}
