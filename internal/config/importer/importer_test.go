package importer

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
)

// convert picks the tool by the first file's name. Its arguments are pairs of a name and a content.
func convert(files ...string) (Result, error) {
	var sources []Source
	for pair := range slices.Chunk(files, 2) {
		sources = append(sources, Source{pair[0], pair[1]})
	}
	switch {
	case strings.HasSuffix(files[0], ".json"):
		return Sentinel(sources)
	case strings.HasPrefix(files[0], "envoy"):
		return Envoy(sources)
	}
	return Resilience4j(sources, nil)
}

func load(t *testing.T, files ...string) (config.File, Result) {
	t.Helper()
	result, err := convert(files...)
	if err != nil {
		t.Fatal(err)
	}
	file, err := config.Parse("out.yaml", result.YAML)
	if err != nil {
		t.Fatalf("%v in\n%s", err, result.YAML)
	}
	return file, result
}

func newBox(t *testing.T, rules fusebox.Rules) *fusebox.Box {
	t.Helper()
	box, err := fusebox.New(rules, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { box.Close() })
	return box
}

// A sample is a file, the rules that it means, and parts of the notes that it must get.
type sample struct {
	name, text, want string
	notes            []string
}

func checkSamples(t *testing.T, file string, samples []sample) {
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			got, result := load(t, file, s.text)
			want, err := config.ParseRules("want", []byte(s.want))
			if err != nil {
				t.Fatal(err)
			}
			if got, want := string(config.Format(got.Rules)), string(config.Format(want)); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
			for _, part := range s.notes {
				if !strings.Contains(strings.Join(result.Notes, "\n"), part) {
					t.Errorf("no note has %q in\n%s", part, strings.Join(result.Notes, "\n"))
				}
			}
			checkNotesAreComments(t, result)
		})
	}
}

func checkNotesAreComments(t *testing.T, result Result) {
	t.Helper()
	var words []string
	for line := range strings.Lines(string(result.YAML)) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "#"); ok {
			words = append(words, strings.Fields(text)...)
		}
	}
	for _, note := range result.Notes {
		end := strings.Fields(note)
		if !strings.Contains(strings.Join(words, " "), strings.Join(end[len(end)-5:], " ")) {
			t.Errorf("no comment says %q in\n%s", note, result.YAML)
		}
	}
}

func TestAFileThatCannotBeReadIsAnErrorWithItsLine(t *testing.T) {
	const retry = "resilience4j.retry.instances.a."
	for _, c := range [][3]string{
		{"a.yml", "a: 1\n---\nb: 2\n---\nc: 3\n---\nd: 4\ne: [\n", "a.yml:8: not valid YAML"},
		{"a.yml", "a: 1\nb: &b [*b]\n", "a.yml:2: an alias"},
		{"a.yml", "a: 1\na: 2\n", "a.yml:2: a is set twice"},
		{"a.yml", "server.port: 80\n", "a.yml: there are no rules of Resilience4j"},
		{"a.yml", retry + "maxAttempts=3\n", "a.yml:1: expected keys with values"},
		{"a.yml", "resilience4j.retry.instances:\n- a: {maxAttempts: 2}\n", "a.yml:1: resilience4j.retry.instances cannot be a list"},
		{"a.properties", "x=\\\n y\n" + retry + "maxAttempts=many", `a.properties:3: maxAttempts: "many" is not a whole number`},
		{"a.properties", strings.Repeat("a.", 100_000) + "b=1", "a.properties:1: keys are nested over 64 deep"},
		{"a.properties", "\nx=\\u12", "a.properties:2: not a valid property"},
		{"a.properties", retry + "waitDuration=soon", `a.properties:1: waitDuration: "soon" is not a duration`},
		{"a.properties", retry + "waitDuration=${WAIT}", "a.properties:1: waitDuration: ${WAIT} is set in none of the files"},
		{"a.properties", "x=${x}${x}\n" + retry + "waitDuration=${x}", "a.properties:2: waitDuration: a placeholder"},
		{"a.properties", "\n" + retry + "baseConfig=gone", `a.properties:2: baseConfig: retry has no config "gone"`},
		{"a.yml", "resilience4j.retry.configs:\n a: {baseConfig: b}\n b: {baseConfig: a}", "inherits from itself"},
		{"a.yml", "\nresilience4j.circuitbreaker.instances.a.slidingWindowSize: 200000", "a.yml:2: this is beyond what a rule can say"},
		{"a.json", "[\n{\"count\": 1}]", "a.json:2: the rule has no resource"},
		{"a.json", "[{\"resource\": \"a\",\n\"count\": -1}]", `a.json:2: count: "-1" is not a number from 0`},
		{"a.json", `[{"resource": "a", "count": 1, "grade": 7}]`, `a.json:1: grade: "7"`},
		{"a.json", `[{"resource": "a", "grade": 1}]`, "a.json:1: the rule for a has no count"},
		{"a.json", "", "a.json:1: not valid JSON"},
		{"a.json", "[{},\n]", "no comma before a closing bracket"},
		{"a.json", "[\n{} // none\n]", "a.json:2: not valid JSON"},
		{"a.json", "[\n{\"resource\": \"\xb6\xa9\"}]", "a.json:2: this line is not UTF-8"},
		{"envoy.yaml", "domain: d\ndescriptors:\n- key: a\n  rate_limit: {unit: day, request_per_unit: 1}", `envoy.yaml:4: Envoy's rate-limit service takes no key "request_per_unit"`},
		{"envoy.yaml", "kind: ConfigMap\ndata:\n  a.yaml: |\n    domain: d\n    descriptors:\n    - key: a\n      rate_limits: {}", `envoy.yaml:7: Envoy's rate-limit service takes no key "rate_limits"`},
		{"envoy.yaml", "descriptors: []", "envoy.yaml:1: there is no domain"},
		{"envoy.yaml", "domain: d\ndescriptors:\n- key: a\n- key: a", "envoy.yaml:4: the descriptor d.a is also at envoy.yaml:3"},
		{"envoy.yaml", "domain: d\ndescriptors:\n- key: a\n  rate_limit: {unit: fortnight}", `envoy.yaml:4: unit: "fortnight" is not one of`},
	} {
		if result, err := convert(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) || result.YAML != nil {
			t.Errorf("%q: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestFilesAreReadHoweverTheyWereSaved(t *testing.T) {
	const text = "resilience4j.retry.instances.zoë.max-attempts=\\\n  4\n"
	utf16, _ := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(text)
	path := filepath.Join(t.TempDir(), "a.properties")
	read := func(saved string) (Source, error) {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		return Read(path)
	}
	for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), utf16} {
		if got, err := read(saved); err != nil || got.text != text {
			t.Errorf("%q: got %q, %v", saved, got.text, err)
		}
	}
	if _, err := read(strings.Repeat("#", maxSize+1)); err == nil || !strings.Contains(err.Error(), "over 4 MiB") {
		t.Errorf("a large file: %v", err)
	}
}

func TestALongCommentIsWrittenOnce(t *testing.T) {
	_, result := load(t, "a.yml", `
resilience4j.retry:
  configs.default: {retryExceptions: [java.util.concurrent.TimeoutException, java.io.IOException], eventConsumerBufferSize: 1}
  instances: {a: , b: }`)
	for part, want := range map[string]int{"IOException": 1, "eventConsumerBufferSize": 1, "The comment on guards.a.retry applies here too": 1} {
		if got := strings.Count(string(result.YAML), part); got != want {
			t.Errorf("%q comes %d times in\n%s", part, got, result.YAML)
		}
	}
	if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, "guards.b.retry: Left out: retryExceptions") {
		t.Errorf("got the notes\n%s", notes)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	parts := rapid.SampledFrom([]string{"a", " ", "\n", "\r", "\u2028", "\x1b[2J", "#", ": ", "guards:", "{", "'", `"`, "*", "<<", "null", ",", "订单", strings.Repeat("é", 70)})
	rapid.Check(t, func(r *rapid.T) {
		name := strings.Join(rapid.SliceOfN(parts, 1, 5).Draw(r, "name"), "")
		quoted, _ := json.Marshal(name)
		file, result := load(t, "a.json", strings.ReplaceAll(`[{"resource": NAME, "count": 1, NAME: NAME},
			{"resource": NAME, "count": 2, "paramIdx": 0, "paramFlowItemList": [{"object": "x", "count": 1, NAME: 1}]}]`, "NAME", string(quoted)))
		if len(file.Rules.Guards) != 1 || len(file.Rules.Limits) != 2 {
			r.Fatalf("got\n%s", result.YAML)
		}
		valid := fusebox.Rules{Guards: map[string]fusebox.Policy{name: {}}}.Validate() == nil
		if _, kept := file.Rules.Guards[name]; kept != valid {
			r.Fatalf("the name is valid: %v, but got\n%s", valid, result.YAML)
		}
		if notes := strings.Join(result.Notes, ""); strings.ContainsFunc(notes, func(r rune) bool { return !unicode.IsPrint(r) }) {
			r.Fatalf("notes %q", notes)
		}
	})
}
