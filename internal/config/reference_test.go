package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
)

// These tests hold the two written references, the manual and the schema, to the code.
const manualPath, schemaPath = "../../docs/reference/rules.md", "../../docs/rules.schema.json"

// A mapping is one struct of the format.
type mapping struct {
	typ reflect.Type
	// def is its name in the schema, and mapping that of its table in the manual, if it has one.
	def, mapping string
	// least is the smallest file that has it, with %s where another key goes.
	least string
	// in finds it in the rules of such a file.
	in func(fusebox.Rules) any
}

func mappings() []mapping {
	return []mapping{
		{typ: reflect.TypeFor[document[skipped, skipped]](), mapping: "The top of the file", least: "{x-: , %s}"},
		{reflect.TypeFor[fusebox.Limit](), "limit", "`limits.NAME`", "limits: {a: {rate: 7/s, by: ip, %s}}",
			func(r fusebox.Rules) any { return r.Limits["a"] }},
		{typ: reflect.TypeFor[fusebox.Tiers](), def: "tiers", mapping: "`limits.NAME.tiers`"},
		{reflect.TypeFor[fusebox.Policy](), "guard", "`guards.NAME`", "guards: {a: {%s}}",
			func(r fusebox.Rules) any { return r.Guards["a"] }},
		{reflect.TypeFor[fusebox.Bulkhead](), "bulkhead", "`guards.NAME.bulkhead`", "guards: {a: {bulkhead: {max: 7, %s}}}",
			func(r fusebox.Rules) any { return *r.Guards["a"].Bulkhead }},
		{reflect.TypeFor[fusebox.Retry](), "retry", "`guards.NAME.retry`", "guards: {a: {retry: {%s}}}",
			func(r fusebox.Rules) any { return *r.Guards["a"].Retry }},
		{reflect.TypeFor[fusebox.Hedge](), "hedge", "`guards.NAME.hedge`", "guards: {a: {hedge: {%s}}}",
			func(r fusebox.Rules) any { return *r.Guards["a"].Hedge }},
		{reflect.TypeFor[fusebox.Breaker](), "breaker", "`guards.NAME.breaker`", "guards: {a: {breaker: {slow_after: 7s, %s}}}",
			func(r fusebox.Rules) any { return *r.Guards["a"].Breaker }},
		{reflect.TypeFor[fusebox.WaitingRoom](), "waitingRoom", "`guards.NAME.waiting_room`", "guards: {a: {bulkhead: {max: 7}, waiting_room: {%s}}}",
			func(r fusebox.Rules) any { return *r.Guards["a"].WaitingRoom }},
		{reflect.TypeFor[fusebox.Plan](), "switch", "`switches.NAME`", "switches: {a: {off_when: {cpu_above: 0.7}, %s}}",
			func(r fusebox.Rules) any { return r.Switches["a"] }},
		{typ: reflect.TypeFor[fusebox.Span](), def: "span", mapping: "`switches.NAME.off_during`", least: "switches: {a: {off_during: {from: 1:00, until: 2:00, %s}}}"},
		{typ: reflect.TypeFor[fusebox.Trouble](), def: "trouble", mapping: "`switches.NAME.off_when`"},
		{typ: reflect.TypeFor[section.Proxy](), def: "proxy"},
		{typ: reflect.TypeFor[section.ServerTLS](), def: "serverTLS"},
		{typ: reflect.TypeFor[section.Upstream](), def: "upstream"},
		{typ: reflect.TypeFor[section.ClientTLS](), def: "clientTLS"},
		{typ: reflect.TypeFor[section.Route](), def: "route"},
		{typ: reflect.TypeFor[section.Fallback](), def: "fallback"},
		{typ: reflect.TypeFor[section.Decide](), def: "decide"},
		{typ: reflect.TypeFor[section.DecideRoute](), def: "decideRoute"},
		{typ: reflect.TypeFor[section.EnvoyRule](), def: "envoyRule"},
	}
}

// resolve gives the rules in force when one setting is added to the section.
func (s mapping) resolve(t *testing.T, setting string) fusebox.Rules {
	t.Helper()
	box, err := fusebox.New(parse(t, fmt.Sprintf(s.least, setting)).Rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	return box.Rules()
}

// wantDefault holds that writing a key's default changes nothing.
func (s mapping) wantDefault(t *testing.T, key, value string) {
	t.Helper()
	if with, without := s.resolve(t, key+": "+value), s.resolve(t, ""); !reflect.DeepEqual(with, without) {
		t.Errorf("%s: the default of %s is not %s:\n%s", s.def, key, value, Format(without))
	}
}

func (s mapping) wantKeys(t *testing.T, got []string) {
	t.Helper()
	if want := slices.Sorted(slices.Values(keysOf(s.typ))); !slices.Equal(got, want) {
		t.Errorf("%v has the keys\n%q, not\n%q", s.typ, want, got)
	}
}

func TestManualHasEveryKeyAndItsDefault(t *testing.T) {
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| ([^|]+) \\| [^|]+ \\|$")
	for _, s := range mappings() {
		if s.mapping == "" {
			continue
		}
		_, text, _ := strings.Cut(content(t, manualPath), "# "+s.mapping+"\n")
		text, _, _ = strings.Cut(text, "\n#")
		defaults := map[string]string{}
		for _, m := range row.FindAllStringSubmatch(text, -1) {
			defaults[m[1]] = m[2]
		}
		s.wantKeys(t, slices.Sorted(maps.Keys(defaults)))
		for i, key := range keysOf(s.typ) {
			if words := strings.Split(defaults[key], "`"); words[0] == "" && len(words) > 1 {
				s.wantDefault(t, key, words[1])
			} else if defaults[key] == "none" && s.in != nil && !strings.Contains(s.least, " "+key+":") && !strings.Contains(s.least, "{"+key+":") {
				if got := reflect.ValueOf(s.in(s.resolve(t, ""))).Field(i); !got.IsZero() {
					t.Errorf("%s: %s has the default %v", s.mapping, key, got)
				}
			}
		}
	}
}

func TestManualHasEveryKeyOfTheServers(t *testing.T) {
	row, code := regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*"), regexp.MustCompile("`(\\w+)`")
	for _, table := range []struct {
		page, title string
		typ         reflect.Type
		inline      map[string]reflect.Type // mappings that have no table, and are described in their key's row
	}{
		{"proxy.md", "proxy", reflect.TypeFor[section.Proxy](), map[string]reflect.Type{
			"tls": reflect.TypeFor[section.ServerTLS](), "cors": reflect.TypeFor[section.CORS]()}},
		{"proxy.md", "upstreams.NAME", reflect.TypeFor[section.Upstream](), map[string]reflect.Type{
			"tls": reflect.TypeFor[section.ClientTLS]()}},
		{"proxy.md", "routes[]", reflect.TypeFor[section.Route](), nil},
		{"proxy.md", "fallback[]", reflect.TypeFor[section.Fallback](), nil},
		{"http.md", "jwt", reflect.TypeFor[section.JWT](), nil},
		{"gateways.md", "decide", reflect.TypeFor[section.Decide](), map[string]reflect.Type{
			"routes": reflect.TypeFor[section.DecideRoute](), "envoy": reflect.TypeFor[section.EnvoyRule]()}},
	} {
		_, text, _ := strings.Cut(content(t, "../../docs/reference/"+table.page), "| `"+table.title+"` key |")
		text, _, _ = strings.Cut(text, "\n\n")
		var keys []string
		for _, m := range row.FindAllStringSubmatch(text, -1) {
			keys = append(keys, m[1])
			if typ, ok := table.inline[m[1]]; ok {
				var inner []string
				for _, word := range code.FindAllStringSubmatch(m[0], -1)[1:] {
					inner = append(inner, word[1])
				}
				mapping{typ: typ}.wantKeys(t, slices.Sorted(slices.Values(inner)))
			}
		}
		mapping{typ: table.typ}.wantKeys(t, slices.Sorted(slices.Values(keys)))
	}
}

type schemaNode struct {
	Properties  map[string]schemaNode
	Defs        map[string]schemaNode `json:"$defs"`
	AnyOf       []schemaNode
	Description string
	Default     json.RawMessage
	Enum        []any
}

func TestSchemaHasEveryKeyChoiceAndDefault(t *testing.T) {
	var top schemaNode
	if err := json.Unmarshal([]byte(content(t, schemaPath)), &top); err != nil {
		t.Fatal(err)
	}
	top.Defs[""] = top
	for _, s := range mappings() {
		properties := top.Defs[s.def].Properties
		s.wantKeys(t, slices.Sorted(maps.Keys(properties)))
		for i, key := range keysOf(s.typ) {
			p, typ := properties[key], s.typ.Field(i).Type
			if p.Description == "" {
				t.Errorf("%s.%s has no description", s.def, key)
			}
			if p.Default != nil && s.least != "" {
				s.wantDefault(t, key, string(p.Default))
			}
			if typ.Kind() == reflect.Slice && len(p.AnyOf) > 0 {
				p, typ = p.AnyOf[len(p.AnyOf)-1], typ.Elem()
			}
			if want := choices(typ); want != nil && fmt.Sprint(p.Enum) != fmt.Sprint(want) {
				t.Errorf("%s.%s offers %v, want %v", s.def, key, p.Enum, want)
			}
		}
	}
	if got := string(top.Defs["proxy"].Properties["listen"].Default); got != `"`+section.DefaultListen+`"` {
		t.Errorf("the default of listen is not %s", got)
	}
}

// schemaVerdict returns a function that validates YAML as an editor would.
func schemaVerdict(t *testing.T) func(text string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var tree any
		if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
			t.Fatal(err)
		}
		data, err := json.Marshal(tree)
		if err != nil {
			t.Fatal(err)
		}
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		return schema.Validate(instance)
	}
}

func TestSchemaAcceptsTheSamples(t *testing.T) {
	verdict, sample := schemaVerdict(t), content(t, everyKey)
	samples := []string{sample}
	for _, m := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(content(t, manualPath), -1) {
		samples = append(samples, m[1])
	}
	for _, text := range samples {
		if err := verdict(text); err != nil {
			t.Errorf("%v\nin:\n%s", err, text)
		}
	}
	for _, s := range mappings() {
		for _, key := range keysOf(s.typ) {
			if !strings.Contains(sample, key+":") {
				t.Errorf("%s lacks %s", everyKey, key)
			}
		}
	}
}

func TestSchemaAndLoaderAgreeOnValues(t *testing.T) {
	verdict := schemaVerdict(t)
	const upstream = "proxy: {upstreams: {u: {url: 'http://127.0.0.1:1'}}, routes: [{match: /, to: u, "
	values := []string{"0", "1", "-1", "3", "0.5", "0s", "5s", "-5s", "1h30m", "0%", "50%", "150%", "7/s", "0/s", "2/10s", "unlimited", "auto", "red", "false", "null", "{}", "{x: 1}"}
	for _, file := range []string{
		"version: %s", "guard: %s", "x-a: %s", "limits: {a: %s}", "guards: {a: %s}", "switches: {a: {state: %s}}",
		"limits: {a: {rate: %s}}", "limits: {a: {rate: 7/s, burst: %s}}", "limits: {a: {rate: 7/s, max_wait: %s}}",
		"limits: {a: {rate: 7/s, dry_run: %s}}", "limits: {a: {rate: 7/s, scope: %s}}", "limits: {a: {rate: 7/s, by: x, overrides: {k: %s}}}",
		"guards: {a: {timeout: %s}}", "guards: {a: {breaker: %s}}", "guards: {a: {bulkhead: %s}}", "guards: {a: {bulkhead: {max: %s}}}",
		"guards: {a: {bulkhead: {max: 1, queue: %s}}}", "guards: {a: {retry: {attempts: %s}}}", "guards: {a: {breaker: {failure_ratio: %s}}}",
		upstream + "priority: %s}]}", upstream + "fallback: {status: %s}}]}", upstream + "fallback: {body: %s}}]}",
	} {
		for _, value := range values {
			text := fmt.Sprintf(file, value)
			if _, err := Parse("f.yaml", []byte(text)); (err == nil) != (verdict(text) == nil) {
				t.Errorf("%s\nloader: %v\nschema: %v", text, err, verdict(text))
			}
		}
	}
}
