package fingerprint

import (
	"strings"
	"unicode"
)

const (
	shortestCode  = 8  // such as a voucher, or the number of a card or a phone
	shortestToken = 16 // as in the URL of a webhook
	longestWord   = 23 // in lower case, with nothing between its letters
)

// SecretInPath reports whether a segment of a URL's path may be a token, a code, a session or an email address.
// Nothing marks those, so it goes by how unlike the name of a page or a method the segment is.
func SecretInPath(segment string) bool {
	if strings.ContainsAny(segment, "@=") || strings.Contains(segment, "%40") {
		return true
	}
	for part := range strings.SplitSeq(segment, ".") {
		if looksRandom(part) {
			return true
		}
	}
	return false
}

func looksRandom(part string) bool {
	var digits, capitals, small int
	for _, r := range part {
		switch {
		case unicode.IsDigit(r):
			digits++
		case unicode.IsUpper(r):
			capitals++
		case 'a' <= r && r <= 'z':
			small++
		}
	}
	switch n := len(part); {
	case n < shortestCode:
		return false
	case n < shortestToken:
		return digits > 2 || 2*(digits+capitals) >= n // neither v1alpha1 nor GetUserByID
	default:
		return digits > 0 || 4*capitals > n || small == n && n > longestWord
	}
}
