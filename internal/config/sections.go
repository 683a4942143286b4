package config

import (
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/config/section"
)

// Sections writes the proxy and decide sections as YAML that is safe to show:
// variables are not expanded, and the values of upstreams' headers are hidden.
func (f File) Sections() string {
	doc, _ := decode[*section.Proxy, *section.Decide](f.sources)
	if doc.Proxy != nil {
		for _, up := range doc.Proxy.Upstreams {
			for name, value := range up.Headers {
				if value != "" {
					up.Headers[name] = "(hidden)"
				}
			}
		}
	} else if doc.Decide == nil {
		return ""
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	// Only a failed write or a malformed tree is an error, and neither can happen here.
	_ = encoder.Encode(node(reflect.ValueOf(document[*section.Proxy, *section.Decide]{Proxy: doc.Proxy, Decide: doc.Decide})))
	_ = encoder.Close()
	return out.String()
}
