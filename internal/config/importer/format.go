package importer

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

const (
	commentWidth = 100
	flowWidth    = 110 // the most text that one {...} line holds
)

// format writes the rules, with each note as a comment above what it is about.
func (c *conversion) format() ([]byte, error) {
	var decide *section.Decide
	if c.envoy != nil {
		decide = &section.Decide{Envoy: c.envoy}
	}
	top := config.Node(c.rules, decide)
	var paths []problem.Path // in the order of the file
	places := map[string]*yaml.Node{}
	walk(top, nil, func(path problem.Path, place, value *yaml.Node) {
		paths, places[placeKey(path)] = append(paths, path), place
		respell(path, value)
	})

	var out bytes.Buffer
	out.WriteString("# Imported from " + c.tool + ". Comments mark what was not carried over exactly.\n")
	comments := map[*yaml.Node]string{}
	for _, n := range c.notes {
		path := n.path
		for len(path) > 0 && places[placeKey(path)] == nil {
			path = path[:len(path)-1]
		}
		if len(path) == 0 {
			out.WriteString("#\n" + comment(n.text))
		} else {
			comments[places[placeKey(path)]] += comment(n.text)
		}
	}
	// A comment of several lines is written once, since every instance that inherits a config has the same ones.
	first := map[string]problem.Path{}
	for _, path := range paths {
		place := places[placeKey(path)]
		text := comments[place]
		if at, repeated := first[text]; repeated {
			text = comment("The comment on " + printable(strings.Join(at, ".")) + " applies here too.")
		} else if strings.Count(text, "\n") > 1 && path[0] != "decide" { // its rules have no names to refer to
			first[text] = path
		}
		place.HeadComment = strings.TrimSuffix(text, "\n")
	}
	if len(top.Content) == 0 {
		out.WriteString("{}\n")
	}
	for pair := range slices.Chunk(top.Content, 2) {
		for _, rule := range pair[1].Content {
			compact(rule)
		}
		out.WriteString("\n")
		encoder := yaml.NewEncoder(&out)
		encoder.SetIndent(2)
		if err := errors.Join(encoder.Encode(&yaml.Node{Kind: yaml.MappingNode, Content: pair}), encoder.Close()); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

func placeKey(path problem.Path) string { return strings.Join(path, "\x00") }

// walk visits each value under n. Its place is the node that takes its comment: its key or, in a list, itself.
func walk(n *yaml.Node, path problem.Path, visit func(path problem.Path, place, value *yaml.Node)) {
	for i, value := range n.Content {
		here, place := path.To(strconv.Itoa(i)), value
		if n.Kind == yaml.MappingNode {
			if i%2 == 0 {
				continue
			}
			here, place = path.To(n.Content[i-1].Value), n.Content[i-1]
		}
		visit(here, place, value)
		walk(value, here, visit)
	}
}

// respell writes a compound by as a list, and a ratio as a percentage however many digits it has.
func respell(path problem.Path, value *yaml.Node) {
	switch path[len(path)-1] {
	case "by":
		if labels := label.Split(value.Value); len(labels) > 1 {
			*value = yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
			for _, name := range labels {
				value.Content = append(value.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name})
			}
		}
	case "failure_ratio", "slow_ratio", "cpu_above":
		if ratio, err := strconv.ParseFloat(value.Value, 64); err == nil {
			*value = yaml.Node{Kind: yaml.ScalarNode, Value: spellPercent(ratio)}
		}
	}
}

func spellPercent(ratio float64) string { return spell(math.Round(ratio*1e8)/1e6) + "%" }

// compact puts on one line each mapping that is short, and holds no comment and no other mapping.
// It returns the node's width, which is over flowWidth if its parent cannot be on one line.
func compact(n *yaml.Node) int {
	width := len(n.Value) + len(", ")
	for _, child := range n.Content {
		width += compact(child)
	}
	if n.Kind == yaml.MappingNode && width <= flowWidth {
		n.Style = yaml.FlowStyle
	}
	if n.Kind == yaml.MappingNode || n.HeadComment != "" {
		return flowWidth + 1
	}
	return width
}

// comment wraps text into lines that start with #.
func comment(text string) string {
	lines, line := "", "#"
	for word := range strings.FieldsSeq(text) {
		if len(line)+len(word) >= commentWidth && line != "#" {
			lines, line = lines+line+"\n", "#"
		}
		line += " " + word
	}
	return lines + line + "\n"
}
