package label

import (
	"strings"
	"unicode"
)

// The starts of the labels that come from a token's claims and from a body's fields.
const (
	JWTPrefix  = "jwt."
	BodyPrefix = "body."
)

// Normal returns the one spelling of a value that a client could spell in many ways, to be counted anew for each.
func Normal(label, value string) string {
	const authorization = "header.Authorization"
	switch {
	case len(label) == len(authorization) && strings.EqualFold(label, authorization):
		return Authorization(value)
	case strings.HasPrefix(label, BodyPrefix):
		return Fold(value)
	}
	return value
}

// Fold returns text in lower case, without outer spaces. Going through upper case merges letters such as ſ and s.
func Fold(text string) string {
	lower := func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
	return strings.Map(lower, strings.TrimSpace(text))
}

// Authorization returns that header's value with its scheme spelled as usual, and one space after it.
// Stored counts and overrides are keyed by the usual spelling, which therefore comes back as it is.
func Authorization(value string) string {
	value = strings.TrimSpace(value)
	end := strings.IndexFunc(value, unicode.IsSpace)
	if end < 0 {
		return value // a bare key, whose case matters
	}
	scheme, credentials := usualScheme(value[:end]), strings.TrimSpace(value[end:])
	if scheme == value[:end] && value[end] == ' ' && len(value) == end+1+len(credentials) {
		return value
	}
	return scheme + " " + credentials
}

func usualScheme(scheme string) string {
	for _, usual := range [...]string{
		"Bearer", "Basic", "Token", "Digest", "Negotiate", "ApiKey", "Api-Key", "OAuth", "DPoP", "JWT", "NTLM",
		"HMAC", "SharedKey", "SSWS", "AWS", "AWS4-HMAC-SHA256",
	} {
		if strings.EqualFold(scheme, usual) {
			return usual
		}
	}
	lower := strings.ToLower(scheme)
	if first := lower[0]; 'a' <= first && first <= 'z' {
		return strings.ToUpper(lower[:1]) + lower[1:]
	}
	return lower
}

// OnlyFuseboxLogs reports whether a label comes from a token or a body, which other servers' logs cannot supply.
func OnlyFuseboxLogs(label string) bool {
	return strings.HasPrefix(label, JWTPrefix) || strings.HasPrefix(label, BodyPrefix)
}
