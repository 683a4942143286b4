package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
)

// folderWith makes a folder of files, by name, and makes it the current one.
func folderWith(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

const (
	platformRules = `version: 1
x-base: &base {timeout: 1s}
limits: {per-client: {rate: 10/s, by: ip}}
guards: {front: {<<: *base, limits: [per-client]}}
proxy:
  listen: 127.0.0.1:8000
  upstreams: {app: {url: "http://127.0.0.1:9000"}}
  routes: [{match: /, guard: front, to: app}]
`
	paymentRules = `version: 1
x-base: &base {timeout: 2s}
switches:
guards: {pay: {<<: *base, limits: [per-client]}}
proxy:
  upstreams: {pay: {url: "http://127.0.0.1:9001", guard: pay}}
  routes: {match: /pay, to: [pay, app]}
`
	bothRules = `limits: {per-client: {rate: 10/s, by: ip}}
guards: {front: {timeout: 1s, limits: [per-client]}, pay: {timeout: 2s, limits: [per-client]}}
proxy:
  listen: 127.0.0.1:8000
  upstreams: {app: {url: "http://127.0.0.1:9000"}, pay: {url: "http://127.0.0.1:9001", guard: pay}}
  routes: [{match: /, guard: front, to: app}, {match: /pay, to: [pay, app]}]
`
)

func TestAFolderIsOneSetOfRules(t *testing.T) {
	folderWith(t, map[string]string{
		"both.yaml": bothRules, "rules/a.yaml": platformRules,
		"rules/b.YML": "\uFEFF" + strings.ReplaceAll(paymentRules, "\n", "\r\n"),
		// What editors, merges and Kubernetes leave:
		"rules/a.yaml~": "[", "rules/.a.yaml.swp": "[", "rules/.#a.yaml": "[", "rules/#a.yaml#": "[", "rules/a.yaml.orig": "[",
		"rules/..2027_01_02/a.yaml": "[", "rules/old.yaml/a.yaml": "[", "rules/README.md": "[",
	})
	want, err := Load("both.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, paths := range [][]string{{"rules"}, {"rules/a.yaml", "rules/b.YML"}} {
		got, err := Load(paths...)
		if err != nil || !reflect.DeepEqual(got.Rules, want.Rules) || got.Sections() != want.Sections() {
			t.Errorf("%s gave %+v\n%s%v", paths, got.Rules, got.Sections(), err)
		}
	}
	if got, err := LoadRules("rules"); err != nil || !reflect.DeepEqual(got, want.Rules) {
		t.Errorf("the library got %+v, %v", got, err)
	}
}

func TestAProblemInAFolderNamesItsFileAndLine(t *testing.T) {
	for second, want := range map[string]string{
		"\nguards: {front: {}}":                     "rules/b.yaml:2: guards.front: is already set in rules/a.yaml:4;",
		"proxy: {listen: ':1'}":                     "rules/b.yaml:1: proxy.listen: is already set in rules/a.yaml:6;",
		"proxy: {upstreams: {app: {url: h}}}":       "rules/b.yaml:1: proxy.upstreams.app: is already set in rules/a.yaml:7;",
		"proxy: {routes: [{match: /, to: app}]}":    "is already set in rules/a.yaml:8;",
		"version: 2":                                "rules/b.yaml:1: version: is already set in rules/a.yaml:1;",
		"guards:\n  g: {}\n  g: {}":                 "rules/b.yaml:3: guards.g: is already set on line 2;",
		"guards:\n  g: {timeout: soon}":             "rules/b.yaml:2: guards.g.timeout:",
		"guards:\n  g: {limits: [per-clint]}":       `rules/b.yaml:2: guards.g.limits.0: there is no limit "per-clint"`,
		"proxy:\n  routes:\n  - {match: /x, to: y}": "rules/b.yaml:3: proxy.routes.1.to",
		"\n\nguards: {g: {":                         "rules/b.yaml:3: not valid YAML",
		"guards: {g: *base}":                        "rules/b.yaml:1: not valid YAML",
		"\ngaurds: {}":                              `rules/b.yaml:2: unknown key "gaurds"`,
		"- apiVersion: v1":                          "rules/b.yaml:1: this is not a rules file",
		"":                                          "rules/b.yaml: the file is empty",
		strings.Repeat("#", maxSize):                "rules: the files are over 4 MiB together",
	} {
		folderWith(t, map[string]string{"rules/a.yaml": platformRules, "rules/b.yaml": second})
		_, err := Load("rules")
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%.60q gave %s, want only %q", second, got, want)
		}
	}
}

func TestAFolderWithoutRulesIsAnError(t *testing.T) {
	folderWith(t, map[string]string{"rules/notes.txt": ""})
	if _, err := Load("rules"); fmt.Sprint(err) != "rules: the folder has no .yaml or .yml file" {
		t.Error(err)
	}
}

func TestAPathIsRelativeToTheFileThatHasIt(t *testing.T) {
	folderWith(t, map[string]string{
		"platform/rules.yaml": platformRules,
		"shop/rules.yaml":     "proxy: {routes: [{match: /shop, to: app, fallback: [{file: sorry.html}]}]}",
	})
	file, err := Load("platform", "shop/rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if want, _ := filepath.Abs("shop/sorry.html"); file.Proxy.Routes[1].Fallback[0].File != want {
		t.Errorf("got %+v, want %s", file.Proxy.Routes[1].Fallback, want)
	}
}

func TestWatchAppliesAFolderAllOrNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.path = filepath.Dir(w.path)
		a, b := filepath.Join(w.path, "a.yaml"), filepath.Join(w.path, "b.yaml")
		w.write(a, withTimeout("1s"))
		w.start()
		w.expect("1s")

		w.write(a, withTimeout("2s"))
		w.write(b, "limits:\n  l: {rate: fast}")
		w.expect("b.yaml:2: limits.l.rate")
		w.must(os.Remove(b))
		w.expect("2s")

		w.write(a+"~", "[")
		w.expect()
		w.write(a, "{}") // the guard moves to another file
		w.write(b, withTimeout("3s"))
		w.expect("3s")
	})
}

func TestWatchFollowsAConfigMapOfSeveralFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.path = filepath.Dir(w.path)
		in := func(name string) string { return filepath.Join(w.path, name) }
		publish := func(timeout string) {
			version := "..version-" + timeout
			w.must(os.Mkdir(in(version), 0o700))
			w.write(in(version+"/a.yaml"), "limits: {l"+timeout+": {rate: 1/s}}")
			w.write(in(version+"/b.yaml"), "guards: {g: {timeout: "+timeout+", limits: [l"+timeout+"]}}")
			w.must(os.Symlink(version, in("..data_tmp")))
			w.must(os.Rename(in("..data_tmp"), in("..data")))
		}
		publish("1s")
		w.must(os.Symlink("..data/a.yaml", in("a.yaml")))
		w.must(os.Symlink("..data/b.yaml", in("b.yaml")))
		w.start()
		w.expect("1s")
		publish("2s")
		w.expect("2s")
	})
}
