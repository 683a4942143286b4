package httpguard

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox"
)

// QuotaOf returns the quota that a rejection carries, if any.
func QuotaOf(err error) fusebox.Decision {
	if rejection, ok := errors.AsType[*fusebox.Rejection](err); ok {
		return rejection.Quota
	}
	return fusebox.Decision{}
}

// quotaHeaders are the X-RateLimit headers, then those of the IETF's draft.
func quotaHeaders() [5]string {
	return [...]string{
		"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset",
		"Ratelimit-Policy", "Ratelimit",
	}
}

func hasQuota(d fusebox.Decision) bool { return d.Limit != "" && !d.Rate.Unlimited && d.Rate.Per > 0 }

// formatQuota appends the values of the quotaHeaders to b, and returns where each one ends.
func formatQuota(b []byte, d fusebox.Decision) (values []byte, ends [5]int) {
	reset := seconds(d.Reset)
	if !d.Allowed {
		reset = max(1, seconds(d.RetryAfter))
	}
	// A policy's window is whole seconds, so the count of any other period is scaled to fit.
	window, count := seconds(d.Rate.Per), d.Rate.N
	if d.Rate.Monthly {
		window = seconds(monthEndingIn(d.Reset))
	} else if d.Rate.Per%time.Second != 0 {
		count = int64(float64(count) * float64(time.Duration(window)*time.Second) / float64(d.Rate.Per))
	}
	for i, n := range [...]int64{d.Rate.N, d.Remaining, reset} {
		b = strconv.AppendInt(b, n, 10)
		ends[i] = len(b)
	}
	b = appendParam(appendParam(appendName(b, d.Limit), 'q', count), 'w', window)
	ends[3] = len(b)
	// Revisions of the draft differ in these names, and unknown ones are ignored.
	b = appendParam(appendParam(appendName(b, d.Limit), 'r', d.Remaining), 't', reset)
	b = appendParam(appendParam(b, 'a', d.Remaining), 'w', reset)
	ends[4] = len(b)
	return b, ends
}

// AppendQuota appends the headers of [SetQuota] as lines of HTTP/1. They hold only printable ASCII.
func AppendQuota(lines []byte, d fusebox.Decision) []byte {
	if !hasQuota(d) {
		return lines
	}
	values, ends := formatQuota(make([]byte, 0, 256), d)
	start := 0
	for i, name := range quotaHeaders() {
		lines = append(append(lines, name...), ": "...)
		lines = append(append(lines, values[start:ends[i]]...), "\r\n"...)
		start = ends[i]
	}
	return lines
}

// SetQuota reports a quota in the X-RateLimit headers and in those of the IETF's
// draft. If h reports a quota already, the former keep the tighter one, and the latter list both.
// It runs for every response, so the five values share one string.
func SetQuota(h http.Header, d fusebox.Decision) {
	if !hasQuota(d) {
		return
	}
	names := quotaHeaders()
	b, ends := formatQuota(make([]byte, 0, 256), d)
	text, values, start := string(b), make([]string, len(names)), 0
	for i := range names {
		values[i], start = text[start:ends[i]], ends[i]
	}
	theirs := tighterQuota(h, d)
	for i, name := range names {
		switch present := h[name]; {
		case i >= singleFields && len(present) > 0:
			if !slices.Contains(present, values[i]) {
				h[name] = append(slices.Clip(present), values[i])
			}
		case i >= singleFields || theirs < 0:
			h[name] = values[i : i+1 : i+1]
		case len(present) > 0:
			h[name] = present[min(theirs, len(present)-1):][:1:1]
		}
	}
}

// monthEndingIn returns the length of the month that ends after reset, in whichever time zone.
func monthEndingIn(reset time.Duration) time.Duration {
	const day = 24 * time.Hour
	within := time.Now().UTC()
	if reset > 0 {
		within = within.Add(reset - 2*day)
	}
	return time.Duration(time.Date(within.Year(), within.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()) * day
}

// singleFields is how many of the quota headers hold one value. The others are lists.
const singleFields = 3

// tighterQuota returns the index of the quota in h that has fewest permits left, or -1 if d is the one to report.
func tighterQuota(h http.Header, d fusebox.Decision) int {
	index, fewest := -1, d.Remaining
	for i, text := range h["X-Ratelimit-Remaining"] {
		if left, err := strconv.ParseFloat(text, 64); err == nil && d.Allowed && left >= 0 && left <= float64(fewest) {
			index, fewest = i, int64(left)
		}
	}
	return index
}

func appendParam(b []byte, key byte, n int64) []byte {
	return strconv.AppendInt(append(b, ';', key, '='), n, 10)
}

// appendName appends a structured field's string, which holds only printable ASCII.
func appendName(b []byte, name string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			b = append(b, '%', hex[c>>4], hex[c&0xf])
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}
