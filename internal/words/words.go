// Package words builds the phrases in which trouble is described, so that all of them read alike.
package words

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Count says "1 call" or "3 calls".
func Count(n int64, noun string) string {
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

// OfTheLast says "12 of the last 40 calls (30%)".
func OfTheLast(part, whole int64) string {
	if whole == 1 {
		return "the last call"
	}
	return fmt.Sprintf("%d of the last %d calls (%s)", part, whole, percent(part, whole))
}

// Clauses joins the parts that are not empty.
func Clauses(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// When returns text only if the condition holds.
func When(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// Rejected puts the key that a limit rejected most, if there is one, before the cause. It had keyCount of the total.
func Rejected(label, key string, keyCount, total int64, cause string) string {
	if key == "" {
		return cause
	}
	who := "the most from "
	if keyCount >= total {
		who = "all from "
	}
	return who + Caller(cmp.Or(label, "key"), key) + When(cause != "", ", "+cause)
}

// Caller names a key of a label. The empty key stands for the calls that lack the label.
func Caller(label, key string) string {
	if key == "" {
		return "calls with no " + label
	}
	return fmt.Sprintf("%s %q", label, key)
}
