package httpguard

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/admission"
)

// UsualQuotas is how many of a call's quotas are worth room that needs no allocation.
const UsualQuotas = 4

// QuotasOf returns the quotas that a rejection carries, if any. It appends them to room.
func QuotasOf(err error, room []fusebox.Decision) []fusebox.Decision {
	if rejection, ok := errors.AsType[*fusebox.Rejection](err); ok {
		return rejection.AppendQuotas(room)
	}
	return room
}

// quotaHeaders are the X-RateLimit headers, then those of the IETF's draft.
func quotaHeaders() [5]string {
	return [...]string{
		"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset",
		"Ratelimit-Policy", "Ratelimit",
	}
}

func hasQuota(d fusebox.Decision) bool { return d.Limit != "" && !d.Rate.Unlimited && d.Rate.Per > 0 }

// tightest returns the quota that holds the caller back most, if any is one to report.
func tightest(quotas []fusebox.Decision) (d fusebox.Decision, ok bool) {
	for _, q := range quotas {
		if hasQuota(q) && (!ok || roomOf(q).Tighter(roomOf(d))) {
			d, ok = q, true
		}
	}
	return d, ok
}

func roomOf(d fusebox.Decision) admission.Room {
	return admission.Room{Refused: !d.Allowed, Remaining: d.Remaining, RetryAfter: d.RetryAfter, Reset: d.Reset}
}

func resetOf(d fusebox.Decision) int64 {
	if !d.Allowed {
		return max(1, seconds(d.RetryAfter))
	}
	return seconds(d.Reset)
}

// formatQuota appends the values of the quotaHeaders to b, and returns where each one ends.
// Each list is one value, since nginx passes on only a header's first line.
func formatQuota(b []byte, tightest fusebox.Decision, quotas []fusebox.Decision) (values []byte, ends [5]int) {
	for i, n := range [...]int64{tightest.Rate.N, tightest.Remaining, resetOf(tightest)} {
		b = strconv.AppendInt(b, n, 10)
		ends[i] = len(b)
	}
	for _, d := range quotas {
		if hasQuota(d) {
			b = appendPolicy(appendComma(b, ends[2]), d)
		}
	}
	ends[3] = len(b)
	for _, d := range quotas {
		if hasQuota(d) {
			b = appendState(appendComma(b, ends[3]), d)
		}
	}
	ends[4] = len(b)
	return b, ends
}

// appendComma prepares for the next item of a list that began at start.
func appendComma(b []byte, start int) []byte {
	if len(b) == start {
		return b
	}
	return append(b, ", "...)
}

func appendPolicy(b []byte, d fusebox.Decision) []byte {
	// A policy's window is whole seconds, so the count of any other period is scaled to fit.
	window, count := seconds(d.Rate.Per), d.Rate.N
	if d.Rate.Monthly {
		window = seconds(monthEndingIn(d.Reset))
	} else if d.Rate.Per%time.Second != 0 {
		count = int64(float64(count) * float64(time.Duration(window)*time.Second) / float64(d.Rate.Per))
	}
	return appendParam(appendParam(appendName(b, d.Limit), 'q', count), 'w', window)
}

func appendState(b []byte, d fusebox.Decision) []byte {
	// Revisions of the draft differ in these names, and unknown ones are ignored.
	b = appendName(b, d.Limit)
	remaining := len(b)
	b = appendParam(b, 'r', d.Remaining)
	reset := len(b)
	b = appendParam(b, 't', resetOf(d))
	const name = len(";r")
	left, wait := b[remaining+name:reset], b[reset+name:]
	return append(append(append(append(b, ";a"...), left...), ";w"...), wait...)
}

// SetPermitQuota is [SetQuota] for the quotas of a permit.
func SetPermitQuota(h http.Header, permit fusebox.Permit) {
	SetQuota(h, permit.AppendQuotas(make([]fusebox.Decision, 0, UsualQuotas)))
}

// AppendQuota appends the headers of [SetQuota] as lines of HTTP/1. They hold only printable ASCII.
func AppendQuota(lines []byte, quotas []fusebox.Decision) []byte {
	d, ok := tightest(quotas)
	if !ok {
		return lines
	}
	values, ends := formatQuota(make([]byte, 0, 512), d, quotas)
	start := 0
	for i, name := range quotaHeaders() {
		lines = append(append(lines, name...), ": "...)
		lines = append(append(lines, values[start:ends[i]]...), "\r\n"...)
		start = ends[i]
	}
	return lines
}

// SetQuota reports the tightest of a call's quotas in the X-RateLimit headers, and lists all in those of the
// IETF's draft. If h reports a quota already, the former keep the tighter one, and the latter list both.
// It runs for every response, so the five values share one string.
func SetQuota(h http.Header, quotas []fusebox.Decision) {
	d, ok := tightest(quotas)
	if !ok {
		return
	}
	names := quotaHeaders()
	b, ends := formatQuota(make([]byte, 0, 512), d, quotas)
	text, values, start := string(b), make([]string, len(names)), 0
	for i := range names {
		values[i], start = text[start:ends[i]], ends[i]
	}
	if len(h) == 0 { // the usual case, which needs no searching
		for i, name := range names {
			h[name] = values[i : i+1 : i+1]
		}
		return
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
