package route

import (
	"net/url"
	"strings"
)

// Resolve removes the dot segments from an escaped path, and leaves the rest as
// it is. It takes for a dot segment whatever some upstream might ("%2e%2e",
// "..;x", "..%2F"), so that the path that is forwarded cannot lead anywhere
// but where the path that was matched does.
func Resolve(path string) string {
	if !strings.Contains(path, "/.") && !strings.Contains(path, "%2") {
		return path
	}
	var kept []string // each with the separator before it
	changed := false
	for rest := path; rest != ""; {
		start := separatorAt(rest)
		end := segmentEnd(rest, start)
		piece, name := rest[:end], segmentName(rest[start:end])
		rest = rest[end:]
		if name != "." && name != ".." {
			kept = append(kept, piece)
			continue
		}
		changed = true
		for up := name == ".."; up && len(kept) > 0; kept = kept[:len(kept)-1] {
			last := kept[len(kept)-1]
			up = segmentName(last[separatorAt(last):]) == ""
		}
		if rest == "" {
			kept = append(kept, "/")
		}
	}
	if !changed {
		return path
	}
	path = strings.Join(kept, "")
	return "/" + path[separatorAt(path):]
}

// separatorAt returns the length of the slash, plain or escaped, that s starts with, or 0.
func separatorAt(s string) int {
	switch {
	case strings.HasPrefix(s, "/"):
		return 1
	case strings.HasPrefix(s, "%2F"), strings.HasPrefix(s, "%2f"):
		return len("%2F")
	}
	return 0
}

// segmentName returns an escaped segment as it is matched: decoded, without
// its parameters, and in one case.
func segmentName(segment string) string {
	if decoded, err := url.PathUnescape(segment); err == nil {
		segment = decoded
	}
	segment, _, _ = strings.Cut(segment, ";")
	return fold(segment)
}

// fold lowers case by way of upper case, so that letters such as ſ and s become equal.
func fold(s string) string {
	for i := range len(s) {
		if s[i] >= 0x80 {
			return strings.ToLower(strings.ToUpper(s))
		}
	}
	return strings.ToLower(s)
}

// appendSegments appends the names of a resolved path's segments, leaving out empty ones.
func appendSegments(names []string, path string) []string {
	plain := true
	for i := range len(path) {
		if c := path[i]; c == '%' || c == ';' || c >= 0x80 || 'A' <= c && c <= 'Z' {
			plain = false
			break
		}
	}
	for path != "" {
		var name string
		if name, path, _ = strings.Cut(path, "/"); !plain {
			name = segmentName(name)
		}
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

func unescapeSlashes(path string) string {
	return strings.ReplaceAll(strings.ReplaceAll(path, "%2F", "/"), "%2f", "/")
}

// hostName returns a host without its port or final dot, in lower case.
func hostName(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// StripPrefix removes a prefix's segments from the start of a resolved path, in any
// spelling that a route would match. A path that does not start with them is left as it is.
func StripPrefix(path, prefix string) string {
	rest := path
	for _, want := range appendSegments(make([]string, 0, usualDepth), prefix) {
		name := ""
		for name == "" && rest != "" {
			start := separatorAt(rest)
			end := segmentEnd(rest, start)
			name, rest = segmentName(rest[start:end]), rest[end:]
		}
		if name != want {
			return path
		}
	}
	return "/" + rest[separatorAt(rest):]
}

// segmentEnd returns the index of the first separator in path from start on, or its length.
func segmentEnd(path string, start int) int {
	for start < len(path) && separatorAt(path[start:]) == 0 {
		start++
	}
	return start
}

// Canonical returns the same text for all spellings of a host and an escaped path that routes treat alike.
func Canonical(host, path string) string {
	return hostName(host) + "/" + strings.Join(appendSegments(nil, Resolve(unescapeSlashes(path))), "/")
}
