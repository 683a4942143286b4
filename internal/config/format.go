package config

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
)

// Format writes rules as a file that reads back the same. It hides nothing, so
// rules that are to be shown should come from [fusebox.Box.Rules].
func Format(rules fusebox.Rules) []byte {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	// Only a failed write or a malformed tree is an error, and neither can happen here.
	_ = encoder.Encode(node(reflect.ValueOf(rules)))
	_ = encoder.Close()
	return out.Bytes()
}

func node(v reflect.Value) *yaml.Node {
	v = reflect.Indirect(v)
	n := &yaml.Node{Kind: yaml.MappingNode}
	switch {
	case v.Kind() == reflect.String:
		return textNode(v.String())
	case isScalar(v.Type()):
		return &yaml.Node{Kind: yaml.ScalarNode, Value: formatScalar(v)}
	case v.Kind() == reflect.Slice:
		n.Kind = yaml.SequenceNode
		if isScalar(v.Type().Elem()) {
			n.Style = yaml.FlowStyle
		}
		for _, item := range v.Seq2() {
			n.Content = append(n.Content, node(item))
		}
	case v.Kind() == reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			n.Content = append(n.Content, node(key), node(v.MapIndex(key)))
		}
	default:
		for i, key := range keysOf(v.Type()) {
			if field := v.Field(i); !field.IsZero() {
				n.Content = append(n.Content, textNode(key), node(field))
			}
		}
	}
	return n
}

func textNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToValidUTF8(text, "\uFFFD")}
	if text == "<<" || strings.Contains(text, "\n") {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func formatScalar(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case time.Duration:
		return units.FormatDuration(value)
	case fusebox.Capacity:
		if value == fusebox.Auto {
			return "auto"
		}
	case fusebox.Ratio:
		if value == fusebox.NoBudget {
			return "none"
		}
		percent := units.FormatRatio(float64(value))
		if back, err := units.ParseRatio(percent); err == nil && back == float64(value) {
			return percent
		}
		return strconv.FormatFloat(float64(value), 'f', -1, 64)
	}
	return fmt.Sprint(v.Interface())
}
