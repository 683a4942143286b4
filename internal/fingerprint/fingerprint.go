// Package fingerprint stands in for keys that may be secrets.
//
// A fingerprint is "fp:" and the first 16 hex digits of the key's SHA-256.
// Users write them in rules files, so the form never changes.
package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

const prefix = "fp:"

// A Sum is a fingerprint as a number.
type Sum uint64

// Of returns the fingerprint of key. It allocates only for keys over 256 bytes.
func Of(key string) Sum {
	sum := sha256.Sum256(append(make([]byte, 0, 256), key...))
	return Sum(binary.BigEndian.Uint64(sum[:]))
}

func (s Sum) String() string { return fmt.Sprintf("%s%016x", prefix, uint64(s)) }

// Parse reads text as a fingerprint, if it is one.
func Parse(text string) (Sum, bool) {
	if len(text) != len(prefix)+16 || !strings.EqualFold(text[:len(prefix)], prefix) {
		return 0, false
	}
	n, err := strconv.ParseUint(text[len(prefix):], 16, 64)
	return Sum(n), err == nil
}

// Secret reports whether the values of a label, or of any in a list such as "route, header.Key", may be secrets.
func Secret(labels string) bool {
	for label := range strings.SplitSeq(labels, ",") {
		source, _, named := strings.Cut(strings.TrimSpace(label), ".")
		if named && (source == "header" || source == "cookie" || source == "query" || source == "body") {
			return true
		}
	}
	return false
}
