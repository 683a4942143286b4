// Package label holds the labels of a call, such as its client's address or API key.
package label

import "strings"

// A Set is a call's labels. The first few lie in the value itself, so that setting them allocates nothing.
type Set struct {
	first [4]label
	rest  *overflow
}

type label struct{ name, value string }

// overflow is a list of further labels, newest first. Copies of a Set share its tail.
type overflow struct {
	label
	next *overflow
}

// Put sets a label.
func (l *Set) Put(name, value string) {
	for i := range l.first {
		if slot := &l.first[i]; slot.name == "" || sameName(slot.name, name) {
			*slot = label{name, value}
			return
		}
	}
	l.rest = &overflow{label{name, value}, l.rest}
}

// Get returns a label's value, or "" if it is missing.
func (l *Set) Get(name string) string {
	if name == "" {
		return ""
	}
	for i := range l.first {
		if sameName(l.first[i].name, name) {
			return l.first[i].value
		}
	}
	for more := l.rest; more != nil; more = more.next {
		if sameName(more.name, name) {
			return more.value
		}
	}
	return ""
}

// sameName ignores letter case in the names of headers, as HTTP does.
func sameName(a, b string) bool {
	return len(a) == len(b) && (a == b || strings.HasPrefix(b, "header.") && strings.EqualFold(a, b))
}

// HTTPSpelling returns a label in the letter case in which HTTP supplies it: "header.X-Key" for
// "Header.X-Key". Only under that spelling are its values recognised as secrets.
func HTTPSpelling(label string) string {
	for _, start := range []string{"header.", "query.", "cookie.", "path."} {
		if len(label) >= len(start) && strings.EqualFold(label[:len(start)], start) {
			return start + label[len(start):]
		}
	}
	if strings.EqualFold(label, "ip") {
		return "ip"
	}
	return label
}

// Split returns the labels of a limit's by: none, one, or the several of a compound key.
func Split(by string) []string {
	if by == "" {
		return nil
	}
	labels := strings.Split(by, ",")
	for i := range labels {
		labels[i] = strings.TrimSpace(labels[i])
	}
	return labels
}

// These labels are not a user's: they pass something from one part of Fusebox to another.
const (
	// Preflight marks a CORS preflight. A browser sends that without credentials,
	// so a limit whose key it lacks does not count it.
	Preflight = "fusebox.preflight"
	// CountApart is the value of Preflight for one that the other limits count apart from real requests.
	CountApart = "apart"
	// OwnRate holds a rate, such as 10/s, that one of Envoy's descriptors brings.
	// In CheckAll it replaces the rate of the guard's limits.
	OwnRate = "fusebox.rate"
	// Used marks a cost that may have been used already, as that of one of Envoy's descriptors.
	// A check charges it even if it rejects the call.
	Used = "fusebox.used"
	// Replica holds the address of the replica that a call asks a pool for.
	// If that one is unusable, the call gets another.
	Replica = "fusebox.replica"
)
