package repotest

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// layerOf returns a package's layer. A package may import its own layer and lower ones.
// The longest folder that matches decides, and a folder that is not listed counts as the root's.
func layerOf(importPath string) int {
	layers := [][]string{
		{"internal/problem", "internal/units", "internal/label", "internal/clientip", "internal/fingerprint",
			"internal/words"},
		{"internal/engine", "internal/store", "internal/entrance"},
		{"."},
		{"internal/config", "internal/drive", "internal/httpguard", "internal/httpsend", "internal/httpwatch",
			"internal/httproom", "internal/adminapi", "internal/health", "internal/metrics", "internal/proxy/route",
			"rules", "fusehttp", "fusegrpc", "fusesql", "fuseprom", "fuseotel", "diskstore", "redisstore"},
		{"internal/proxy", "internal/decide", "internal/replay", "internal/cli", "internal/notify", "internal/tokens", "panel"},
		{"internal/app", "fuseapp"},
		{"cmd", "examples"},
		{"internal/testkit", "bench"}, // on top, so that besides these only tests import them
	}
	for name, _ := folder(importPath); ; name = path.Dir(name) {
		if i := slices.IndexFunc(layers, func(folders []string) bool { return slices.Contains(folders, name) }); i >= 0 {
			return i
		}
	}
}

func TestImportsRunOneWay(t *testing.T) {
	for _, p := range packages(t) {
		for _, imported := range p.Imports {
			if _, ours := folder(imported); ours && layerOf(imported) > layerOf(p.ImportPath) {
				t.Errorf("%s imports %s, which is in a higher layer; see layerOf", p.ImportPath, imported)
			}
		}
	}
}

func TestTheRootCompilesOnlyTheStandardLibrary(t *testing.T) {
	all := packages(t)
	top := all[slices.IndexFunc(all, func(p goPackage) bool { return p.ImportPath == module })]
	for _, dep := range top.Deps {
		first, _, _ := strings.Cut(dep, "/")
		if _, ours := folder(dep); !ours && strings.Contains(first, ".") {
			t.Errorf("importing the root compiles %s", dep)
		}
	}
}

func TestStateMachinesImportNoIO(t *testing.T) {
	pure := []string{
		"internal/engine/breaker", "internal/engine/limit", "internal/engine/bulkhead", "internal/engine/retry",
		"internal/engine/schedule", "internal/engine/overrides", "internal/engine/incident", "internal/engine/room",
	}
	for _, p := range packages(t) {
		name, _ := folder(p.ImportPath)
		for _, imported := range p.Imports {
			if slices.Contains(pure, name) && slices.Contains([]string{"os", "net", "net/http", "log", "log/slog"}, imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}

// A program that uses an adapter must not compile the reader of rules files.
func TestTheHTTPPackagesImportNoConfig(t *testing.T) {
	shared := []string{"internal/drive", "internal/httpguard", "internal/httpsend", "internal/httpwatch"}
	for _, p := range packages(t) {
		name, _ := folder(p.ImportPath)
		for _, dep := range p.Deps {
			if slices.Contains(shared, name) && strings.HasPrefix(dep, module+"/internal/config") {
				t.Errorf("%s compiles %s", name, dep)
			}
		}
	}
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	for _, p := range packages(t) {
		for _, imported := range p.Imports {
			if strings.HasPrefix(p.ImportPath, module+"/examples") && strings.HasPrefix(imported, module+"/internal") {
				t.Errorf("%s imports %s, which its readers cannot", p.ImportPath, imported)
			}
		}
	}
}
