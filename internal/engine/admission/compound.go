package admission

import (
	"fmt"
	"strings"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
)

// JoinKey writes out a compound key: its parts, joined by commas, with % and , percent-encoded.
func JoinKey(parts []string) string {
	key := make([]byte, 0, 128)
	for i, part := range parts {
		if i > 0 {
			key = append(key, ',')
		}
		key = appendPart(key, part)
	}
	return string(key)
}

func appendPart(key []byte, part string) []byte {
	for i := range len(part) {
		switch c := part[i]; c {
		case '%':
			key = append(key, "%25"...)
		case ',':
			key = append(key, "%2C"...)
		default:
			key = append(key, c)
		}
	}
	return key
}

// KeyOf returns the key of a call under a limit's by, given its labels' values. It is empty if any is missing.
func KeyOf(by string, value func(label string) string) string {
	if labels := label.Split(by); len(labels) > 1 {
		return compoundKey(labels, value)
	}
	return value(by)
}

func compoundKey(labels []string, value func(label string) string) string {
	parts := make([]string, 0, 4)
	for _, name := range labels {
		part := value(name)
		if part == "" {
			return ""
		} else if name == "ip" && strings.Contains(part, ":") {
			part = new(rates).clientText(part)
		}
		parts = append(parts, part)
	}
	return JoinKey(parts)
}

// CleanKey gives a host or a compound key that a person wrote out the spelling of [KeyOf].
// It returns any other key as it is, and so too a wrong one, with the error.
func CleanKey(by, key string) (string, error) {
	if _, isFingerprint := fingerprint.Parse(key); isFingerprint || key == "" {
		return key, nil
	}
	if !strings.Contains(by, ",") {
		return label.AsLabelled(by, key), nil
	}
	labels, parts := label.Split(by), strings.Split(key, ",")
	decoder, clean := strings.NewReplacer("%2C", ",", "%2c", ",", "%20", " ", "%25", "%"), ""
	if len(parts) == len(labels) {
		clean = compoundKey(labels, func(name string) (part string) {
			part, parts = decoder.Replace(strings.TrimSpace(parts[0])), parts[1:]
			return label.AsLabelled(name, part)
		})
	}
	if clean == "" {
		return key, fmt.Errorf("a key needs %d parts (%s), joined by commas; within a part, write a comma as %%2C", len(labels), by)
	}
	return clean, nil
}
