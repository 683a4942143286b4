package httproom

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/entrance"
)

// WithoutCookies returns a request's or a response's header as it would be if the site had no waiting room.
// Those cookies say nothing of who the user is, or of what a response holds. It leaves h as it is.
func WithoutCookies(h http.Header) http.Header {
	mentions := func(line string) bool { return strings.Contains(line, entrance.CookiePrefix) }
	if !slices.ContainsFunc(h["Cookie"], mentions) && !slices.ContainsFunc(h["Set-Cookie"], mentions) {
		return h
	}
	without := maps.Clone(h)
	delete(without, "Cookie")
	delete(without, "Set-Cookie")
	for _, line := range h["Cookie"] {
		if others := slices.DeleteFunc(strings.Split(line, ";"), isOurs); len(others) > 0 {
			without.Add("Cookie", strings.TrimSpace(strings.Join(others, ";")))
		}
	}
	for _, line := range h["Set-Cookie"] {
		if !isOurs(line) {
			without.Add("Set-Cookie", line)
		}
	}
	return without
}

func isOurs(cookie string) bool {
	return strings.HasPrefix(strings.TrimSpace(cookie), entrance.CookiePrefix)
}
