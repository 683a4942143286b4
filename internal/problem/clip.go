package problem

import "strings"

// Clip returns a copy of a user's text that is valid UTF-8 and about n bytes at most.
func Clip(text string, n int) string {
	if len(text) > n {
		return strings.ToValidUTF8(text[:n], "") + "…"
	}
	return strings.Clone(strings.ToValidUTF8(text, "\uFFFD"))
}
