// Package units reads and writes durations, ratios and counts as people type them.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Day is 24 hours.
const Day = 24 * time.Hour

// ParseDuration reads Go's durations, and also days, spaces, any letter case
// and units in full: "1h30m", "2d", "1.5 Hours". It refuses negative ones.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	if bare, err := strconv.ParseFloat(rest, 64); err == nil {
		if bare == 0 {
			return 0, nil
		}
		if bare > 0 && !math.IsInf(bare, 0) {
			return 0, fmt.Errorf("%q has no unit: write %sms, %[2]ss or %[2]sm", text, rest)
		}
	}
	if strings.HasPrefix(rest, "-") {
		return 0, fmt.Errorf("%q is negative", text)
	}
	var total time.Duration
	for {
		var number, name string
		number, rest = cutWhile(rest, func(r rune) bool { return r == '.' || '0' <= r && r <= '9' })
		name, rest = cutWhile(rest, unicode.IsLetter)
		part, ok := scale(number, unit(name))
		if !ok || part > math.MaxInt64-total {
			const advice = "write one such as 200ms, 5s, 30m, 2h or 1d, under 290 years"
			return 0, fmt.Errorf("%q is not a duration: %s", text, advice)
		}
		total += part
		if rest == "" {
			return total, nil
		}
	}
}

// cutWhile splits off the leading runes that match, and any space after them.
func cutWhile(s string, match func(rune) bool) (head, rest string) {
	rest = strings.TrimLeftFunc(s, match)
	return s[:len(s)-len(rest)], strings.TrimSpace(rest)
}

// scale returns so many of a unit. It reports false if either is invalid, or the result does not fit.
func scale(number string, unit time.Duration) (time.Duration, bool) {
	if unit == 0 {
		return 0, false
	}
	// A whole number is multiplied as such, since a float would lose nanoseconds.
	whole, err := strconv.ParseInt(number, 10, 64)
	if err == nil && whole <= math.MaxInt64/int64(unit) {
		return time.Duration(whole) * unit, true
	}
	n, err := strconv.ParseFloat(number, 64)
	nanoseconds := n * float64(unit)
	if err != nil || nanoseconds >= math.MaxInt64 {
		return 0, false
	}
	return time.Duration(math.Round(nanoseconds)), true
}

// unit returns the length of the unit with this name, or zero if there is none.
func unit(name string) time.Duration {
	switch name {
	case "ns", "nanosecond", "nanoseconds":
		return time.Nanosecond
	case "us", "µs", "μs", "microsecond", "microseconds":
		return time.Microsecond
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return Day
	case "w", "week", "weeks":
		return 7 * Day
	case "y", "year", "years":
		return 365 * Day
	}
	return 0
}

// ParsePeriod reads the part of a rate after its slash: a duration, or a bare unit.
func ParsePeriod(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if d := unit(strings.ToLower(text)); d > 0 {
		return d, nil
	}
	return ParseDuration(text)
}

// FormatDuration writes d without its zero parts: "1h30m", "2d", "200ms".
func FormatDuration(d time.Duration) string {
	if d >= Day && d%Day == 0 {
		return strconv.FormatInt(int64(d/Day), 10) + "d"
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// FormatPeriod writes the part of a rate after its slash: "s", "min", "10s".
func FormatPeriod(d time.Duration) string {
	switch d {
	case time.Second:
		return "s"
	case time.Minute:
		return "min"
	case time.Hour:
		return "h"
	case Day:
		return "day"
	}
	return FormatDuration(d)
}

// ParseRatio reads "50%" or "0.5".
func ParseRatio(text string) (float64, error) {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		n /= 100
	}
	switch {
	case err == nil && 0 <= n && n <= 1:
		return n, nil
	case err == nil && !percent && 1 < n && n <= 100:
		return 0, fmt.Errorf("%q has no unit: write %s%%", text, number)
	}
	return 0, fmt.Errorf("%q is not a ratio: write one such as 50%% or 0.5, at most 100%%", text)
}

// FormatRatio writes r as a percentage, to a tenth of a percent.
func FormatRatio(r float64) string {
	return strconv.FormatFloat(math.Round(r*1000)/10, 'f', -1, 64) + "%"
}

// FormatNumber writes 20000 as 20,000.
func FormatNumber[N ~int | ~int64](n N) string {
	text := strconv.FormatInt(int64(n), 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// FormatCount writes "1 call" and "2,000 calls".
func FormatCount[N ~int | ~int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return FormatNumber(n) + " " + noun
}
