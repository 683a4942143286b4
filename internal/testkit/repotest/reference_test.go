package repotest

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The rules' keys, the flags and the metrics are compared with the reference in the packages that define them.

func TestTheReferenceHasEveryRoute(t *testing.T) {
	pages, descriptions := files(t, ".md"), files(t, ".json")
	route := regexp.MustCompile("`(GET|POST) /?([\\w/.]+)`")
	for page, description := range map[string]string{
		"docs/reference/panel.md":    "panel/openapi.json",
		"docs/reference/gateways.md": "internal/decide/openapi.json",
	} {
		var api struct{ Paths map[string]map[string]any }
		if err := json.Unmarshal([]byte(descriptions[description]), &api); err != nil {
			t.Fatal(err)
		}
		var served, listed []string
		for path, methods := range api.Paths {
			for method := range methods {
				served = append(served, strings.ToUpper(method)+" "+path)
			}
		}
		for _, m := range route.FindAllStringSubmatch(pages[page], -1) {
			listed = append(listed, m[1]+" /"+m[2])
		}
		slices.Sort(served)
		slices.Sort(listed)
		if !slices.Equal(listed, served) {
			t.Errorf("%s lists\n%q, not\n%q", page, listed, served)
		}
	}
}

// referenceCode returns all that the reference has in backticks.
func referenceCode(t *testing.T) string {
	t.Helper()
	var code []string
	for page, text := range files(t, ".md") {
		if strings.HasPrefix(page, "docs/reference/") {
			code = append(code, fence.FindAllString(text, -1)...)
			code = append(code, inlineCode.FindAllString(fence.ReplaceAllString(text, ""), -1)...)
		}
	}
	return strings.Join(code, "\n")
}

// exportedNames returns the kind of each name in api.txt, such as "func" for "fusebox.Guard.Do".
func exportedNames(t *testing.T) map[string]string {
	t.Helper()
	kinds := map[string]string{}
	entry := regexp.MustCompile(`(?m)^([\w.]+)(?:\[.*?\])?(\S*) (\w+)`) // a method's name has its type's parameters
	for _, m := range entry.FindAllStringSubmatch(files(t, ".txt")["api.txt"], -1) {
		kinds[m[1]+m[2]] = m[3]
	}
	return kinds
}

func TestTheReferenceHasEveryGoEntryPoint(t *testing.T) {
	words := regexp.MustCompile(`\w+`).FindAllString(referenceCode(t), -1)
	// These only format or inspect a value.
	minor := []string{"String", "Error", "Is", "MarshalText", "UnmarshalText", "HasID", "Worst", "Worse"}
	for name, kind := range exportedNames(t) {
		last := name[strings.LastIndex(name, ".")+1:]
		isEntry := kind == "func" || kind == "var" || strings.Contains(name, "Options.")
		if isEntry && !slices.Contains(minor, last) && !slices.Contains(words, last) {
			t.Errorf("the reference lacks %s", name)
		}
	}
}

func TestTheReferenceInventsNoGoName(t *testing.T) {
	names := slices.Collect(maps.Keys(exportedNames(t)))
	qualified := regexp.MustCompile("`((?:fuse[a-z]+|rules|panel|[a-z]+store|[A-Z]\\w+)\\.[A-Z]\\w+)")
	for _, m := range qualified.FindAllStringSubmatch(referenceCode(t), -1) {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix("."+name, "."+m[1]) }) {
			t.Errorf("the reference has %s, and api.txt does not", m[1])
		}
	}
}
