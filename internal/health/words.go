package health

import (
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/words"
)

// NoRules is the state of a name that the code uses and the rules lack.
const NoRules = "no rules"

const rejecting = "rejecting"

func count(n int64, noun string) string       { return words.Count(n, noun) }
func clauses(parts ...string) string          { return words.Clauses(parts...) }
func when(condition bool, text string) string { return words.When(condition, text) }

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
