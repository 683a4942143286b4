package fusebox

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/units"
)

// The range within which a limit's arithmetic is exact enough to keep its promise.
const (
	maxCount   = admission.MaxCount
	minPeriod  = time.Microsecond
	maxPeriod  = 10 * 366 * units.Day
	usualMonth = 30 * units.Day
)

// A Rate is N permits each period, as in Rate{N: 100, Per: time.Second}.
// With a period and an N of 0 it rejects everything. The zero Rate is not valid.
type Rate struct {
	N   int64
	Per time.Duration
	// Unlimited admits everything, and takes neither N nor Per.
	Unlimited bool
	// Monthly makes the period a calendar month, counted in a [FixedWindow]. Per
	// may be left out, and is 30 days wherever a monthly rate is returned.
	Monthly bool
}

// ParseRate reads a rate as the rules file spells it: "100/s", "5/min",
// "2/10s", "100000/month" or "unlimited". A fractional count is rounded to a whole one over a
// period that keeps the rate, so "0.5/s" is one in two seconds.
func ParseRate(text string) (Rate, error) {
	clean := strings.ToLower(strings.Join(strings.Fields(text), " "))
	if clean == "unlimited" {
		return Rate{Unlimited: true}, nil
	}
	count, period, found := strings.Cut(strings.Replace(clean, " per ", "/", 1), "/")
	n, err := parseCount(count)
	switch {
	case err != nil:
		return Rate{}, fmt.Errorf("%q is not a rate: %w", text, err)
	case !found:
		return Rate{}, fmt.Errorf("%q has no period: write %s/s or %[2]s/min", text, count)
	}
	if isMonth(period) {
		if n != math.Trunc(n) {
			return Rate{}, fmt.Errorf("%q is not a rate: a month takes a whole count", text)
		}
		return Rate{N: int64(n), Per: usualMonth, Monthly: true}, nil
	}
	per, err := units.ParsePeriod(period)
	if err != nil {
		return Rate{}, fmt.Errorf("%q is not a rate: %w", text, err)
	}
	r := Rate{N: int64(n), Per: per}
	if n != math.Trunc(n) && per > 0 {
		// The period stretches or shrinks with the count. The cap keeps it from overflowing before it is checked.
		r.N = max(r.N, 1)
		micros := math.Ceil(float64(per.Microseconds()) * float64(r.N) / n)
		r.Per = time.Duration(min(micros, float64(2*maxPeriod.Microseconds()))) * time.Microsecond
	}
	if err := r.check(); err != nil {
		return Rate{}, fmt.Errorf("%q is not a rate: %w", text, err)
	}
	return r, nil
}

func isMonth(period string) bool {
	unit := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(period), "1"))
	return unit == "month" || unit == "months" || unit == "mo"
}

func parseCount(text string) (float64, error) {
	text = strings.TrimSpace(text)
	for _, noun := range []string{"requests", "request", "calls", "call", "req", "r"} {
		text = strings.TrimSuffix(text, noun)
	}
	if strings.Contains(text, ",") {
		return 0, errors.New("a comma could mark thousands or decimals; write 1000 or 1.5")
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 64)
	switch {
	case err != nil || math.IsNaN(n):
		return 0, errors.New("write a count and a period, such as 100/s or 2/10s, or unlimited")
	case n < 0 || n > maxCount:
		return 0, fmt.Errorf("the count must be from 0 to %d", int64(maxCount))
	}
	return n, nil
}

func (r Rate) withDefaults() Rate {
	if r.Monthly && r.Per == 0 {
		r.Per = usualMonth
	}
	return r
}

func (r Rate) check() error {
	r = r.withDefaults()
	switch {
	case r == Rate{}:
		return errors.New("it needs a count and a period above zero, such as 100/s")
	case r.Unlimited && (r.N != 0 || r.Per != 0):
		return errors.New("an unlimited rate takes no count or period")
	case r.Monthly && r.Per != usualMonth:
		return errors.New("a monthly rate takes no other period")
	case r.Unlimited:
		return nil
	case r.N < 0 || r.N > maxCount:
		return fmt.Errorf("the count must be from 0 to %d", int64(maxCount))
	case r.Per < minPeriod || r.Per > maxPeriod:
		return errors.New("the period must be from 1µs to ten years")
	}
	return nil
}

// String spells the rate so that [ParseRate] reads it back.
func (r Rate) String() string {
	switch {
	case r.Unlimited:
		return "unlimited"
	case r.Monthly:
		return strconv.FormatInt(r.N, 10) + "/month"
	}
	return strconv.FormatInt(r.N, 10) + "/" + units.FormatPeriod(r.Per)
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler] with [ParseRate].
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRate(string(text))
	return err
}
