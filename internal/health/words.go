package health

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

// NoRules is the state of a name that the code uses and the rules lack.
const NoRules = "no rules"

const rejecting = "rejecting"

func count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.FormatInt(n, 10) + " " + noun + "s"
}

// percent never rounds to none or to all.
func percent(part, whole int64) string {
	p := math.Round(100 * float64(part) / float64(max(whole, 1)))
	switch {
	case p == 0 && part > 0:
		return "under 1%"
	case p == 100 && part < whole:
		return "over 99%"
	}
	return fmt.Sprintf("%.0f%%", p)
}

// ofTheLast says "12 of the last 40 calls (30%)".
func ofTheLast(part, whole int64) string {
	if whole == 1 {
		return "the last call"
	}
	return fmt.Sprintf("%d of the last %d calls (%s)", part, whole, percent(part, whole))
}

// clauses leaves out those that are empty.
func clauses(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// steps leaves out those whose time is not known, and sorts the rest.
func steps(all ...Step) []Step {
	all = slices.DeleteFunc(all, func(s Step) bool { return s.At.IsZero() })
	slices.SortStableFunc(all, func(a, b Step) int { return a.At.Compare(b.At) })
	return all
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Signature says who set an override and why, after a noun such as "override".
func Signature(o fusebox.Override) string {
	return when(o.Author != "", " by "+o.Author) + when(o.Reason != "", ": "+o.Reason)
}

// BulkheadUse describes a bulkhead's slots, or is empty if there is none.
func BulkheadUse(b fusebox.BulkheadStatus) string {
	if b == (fusebox.BulkheadStatus{}) {
		return ""
	}
	use := fmt.Sprint(b.InUse, when(b.Max > 0, fmt.Sprint(" of ", b.Max)), " in use")
	use += when(b.Queued > 0, fmt.Sprint(", ", b.Queued, " queued"))
	return use + when(b.Auto, ", auto") + when(b.State != "", " ("+string(b.State)+")")
}

// Caller names a key of a label. The empty key stands for the calls that lack the label.
func Caller(label, key string) string {
	if key == "" {
		return "calls with no " + label
	}
	return fmt.Sprintf("%s %q", label, key)
}

// Effect says what an override does, such as "held open".
func Effect(o fusebox.Override) string {
	switch o.Kind {
	case fusebox.KindFault:
		return "drill: " + Drill(o)
	case fusebox.KindLimit:
		return "held at " + o.Rate.String()
	default:
		return "held " + string(o.State)
	}
}
