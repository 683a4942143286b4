package section

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/label"
)

// MaxEntries is the most entries that one of Envoy's descriptors may have.
const MaxEntries = 16

// Descriptors holds the tree of Envoy rules of each domain.
type Descriptors map[string]*DescriptorNode

// A DescriptorNode is where some entries of a descriptor lead. The nil node matches nothing.
type DescriptorNode struct {
	rule      int // the index of the rule that ends here, plus one
	children  map[descriptorEntry]*DescriptorNode
	wildcards []wildcard // those of the children's entries that have a *, in the file's order
}

// A descriptorEntry without a value matches every value.
type descriptorEntry struct{ key, value string }

type wildcard struct {
	descriptorEntry
	parts []string // the text around each *
}

func splitEntry(text string) (key, value string) {
	key, value, _ = strings.Cut(text, "=")
	return strings.TrimSpace(key), strings.TrimSpace(value)
}

// Labels returns the label that each entry supplies: its key or, for a key that comes again, KEY.2, KEY.3 and so on.
func (r EnvoyRule) Labels() []string {
	labels, seen := make([]string, len(r.Descriptor)), map[string]int{}
	for i, text := range r.Descriptor {
		key, _ := splitEntry(text)
		key = label.HTTPSpelling(key) // as a limit's by must spell it
		seen[key]++
		if labels[i] = key; seen[key] > 1 {
			labels[i] += "." + strconv.Itoa(seen[key])
		}
	}
	return labels
}

// EntryFor returns the index of the entry that supplies a label, or -1. Envoy's remote_address also supplies ip.
func (r EnvoyRule) EntryFor(wanted string) int {
	labels := r.Labels()
	i := slices.IndexFunc(labels, func(name string) bool {
		return name == wanted || strings.HasPrefix(wanted, "header.") && strings.EqualFold(name, wanted)
	})
	if i < 0 && wanted == "ip" {
		return slices.Index(labels, "remote_address")
	}
	return i
}

// add reports false if another rule has the same domain and descriptor.
func (d Descriptors) add(r EnvoyRule, index int) bool {
	if d[r.Domain] == nil {
		d[r.Domain] = new(DescriptorNode)
	}
	n := d[r.Domain]
	for _, text := range r.Descriptor {
		n = n.addChild(splitEntry(text))
	}
	if n.rule != 0 {
		return false
	}
	n.rule = index + 1
	return true
}

func (n *DescriptorNode) addChild(key, value string) *DescriptorNode {
	entry := descriptorEntry{key, value}
	if n.children == nil {
		n.children = map[descriptorEntry]*DescriptorNode{}
	}
	if n.children[entry] == nil {
		n.children[entry] = new(DescriptorNode)
		if strings.Contains(value, "*") {
			n.wildcards = append(n.wildcards, wildcard{entry, strings.Split(value, "*")})
		}
	}
	return n.children[entry]
}

// Next follows one entry: by its exact value, else by the first wildcard that matches, else by its key alone.
func (n *DescriptorNode) Next(key, value string) *DescriptorNode {
	if n == nil {
		return nil
	}
	if exact := n.children[descriptorEntry{key, value}]; exact != nil && value != "" {
		return exact
	}
	for _, w := range n.wildcards {
		if w.key == key && w.matches(value) {
			return n.children[w.descriptorEntry]
		}
	}
	return n.children[descriptorEntry{key: key}]
}

// Rule returns the index of the rule whose descriptor ends here.
func (n *DescriptorNode) Rule() (index int, ok bool) {
	if n == nil {
		return 0, false
	}
	return n.rule - 1, n.rule > 0
}

func (w wildcard) matches(value string) bool {
	last := len(w.parts) - 1
	rest, ok := strings.CutPrefix(value, w.parts[0])
	for i := 1; ok && i < last; i++ {
		_, rest, ok = strings.Cut(rest, w.parts[i])
	}
	return ok && strings.HasSuffix(rest, w.parts[last])
}
