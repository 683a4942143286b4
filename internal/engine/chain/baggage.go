package chain

import (
	"net/url"
	"strings"
)

// MemberKey is the key of a [Member] in W3C baggage.
const MemberKey = "fusebox"

// maxBaggage is the most that the W3C asks anybody to pass on, in bytes.
const maxBaggage = 8192

// A carrier is a header from which a tracer or a gateway may take a member, and hand it to the next service as baggage.
type carrier struct {
	names      [2]string // by protocol
	isBaggage  bool      // the one in which a member is written and believed
	onlyMember bool      // it is no list
}

func carriers() [6]carrier {
	return [...]carrier{
		{names: [2]string{"Baggage", "baggage"}, isBaggage: true},
		{names: [2]string{"Grpc-Metadata-Baggage", "grpc-metadata-baggage"}}, // grpc-gateway drops the prefix
		{names: [2]string{"Correlation-Context", "correlation-context"}},
		{names: [2]string{"Jaeger-Baggage", "jaeger-baggage"}},
		{names: [2]string{"Uberctx-Fusebox", "uberctx-fusebox"}, onlyMember: true},
		{names: [2]string{"Ot-Baggage-Fusebox", "ot-baggage-fusebox"}, onlyMember: true},
	}
}

// A Protocol decides how a header's name is spelt. To convert one would allocate.
type Protocol int

// The protocols.
const (
	HTTP Protocol = iota
	GRPC
)

// Find looks through a message's headers. It reports whether any of them has something that could be read as
// a member, and returns the member's value if the baggage has exactly one, in its one spelling, and is not too long.
func (p Protocol) Find(get func(header string) []string) (value string, found bool) {
	for _, c := range carriers() {
		lines := get(c.names[p])
		if len(lines) == 0 {
			continue
		}
		count, last, size := countMembers(lines)
		found = found || count > 0 || c.onlyMember
		if c.isBaggage && count == 1 && size <= maxBaggage {
			value = valueOf(last)
		}
	}
	return value, found
}

func countMembers(lines []string) (count int, last string, size int) {
	size = len(lines) - 1 // the commas that would join them
	for _, line := range lines {
		size += len(line)
		for item := range strings.SplitSeq(line, ",") {
			if isMember(item) {
				count++
				last = item
			}
		}
	}
	return count, last, size
}

func valueOf(item string) string {
	item, _, _ = strings.Cut(item, ";") // properties
	key, value, _ := strings.Cut(item, "=")
	if strings.TrimSpace(key) != MemberKey {
		return ""
	}
	return strings.TrimSpace(value)
}

// isMember reports whether an item of a list is the member in any spelling. Tracers unescape a key, and skip
// what does not belong in one, before they write it again. So "%66usebox" and ";fusebox" would be the member one hop later.
func isMember(item string) bool {
	key, _, _ := strings.Cut(item, "=")
	const mostLayers = 4 // each hop may take one off
	for layer := 0; strings.Contains(key, "%"); layer++ {
		plain, err := url.PathUnescape(key)
		if err != nil {
			break
		}
		if layer == mostLayers {
			return true
		}
		key = plain
	}
	for word := range strings.FieldsFuncSeq(key, notInKey) {
		if strings.EqualFold(strings.Trim(word, "+"), MemberKey) { // some take a plus for a space
			return true
		}
	}
	return false
}

// notInKey reports whether the W3C forbids r in a key.
func notInKey(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}

// Replace removes all that [Protocol.Find] found, and adds a member with the given value unless that is "".
// It calls set with no lines for a header that is to go, and changes none of the slices that get returns.
func (p Protocol) Replace(get func(header string) []string, set func(header string, lines []string), value string) {
	for _, c := range carriers() {
		header := c.names[p]
		lines := get(header)
		count, _, _ := countMembers(lines)
		switch {
		case c.isBaggage && value != "":
			set(header, []string{withMember(withoutMember(lines), value)})
		case count > 0:
			set(header, withoutMember(lines))
		}
		if len(lines) > 0 && c.onlyMember {
			set(header, nil)
		}
	}
}

func withoutMember(lines []string) (rest []string) {
	for _, line := range lines {
		var kept []string
		for item := range strings.SplitSeq(line, ",") {
			if !isMember(item) {
				kept = append(kept, item)
			}
		}
		if line := strings.TrimSpace(strings.Join(kept, ",")); line != "" {
			rest = append(rest, line)
		}
	}
	return rest
}

// withMember returns one line, since some readers take only the first. The member leads it, and others that do not
// fit are dropped from the end. Otherwise a client could escape a low priority by padding its baggage.
func withMember(others []string, value string) string {
	line := MemberKey + "=" + value
	if len(others) > 0 {
		line += "," + strings.Join(others, ",")
	}
	if len(line) > maxBaggage {
		return line[:strings.LastIndexByte(line[:maxBaggage+1], ',')]
	}
	return line
}
