package tokens

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// sesame is the SHA-256 of "sesame".
const sesame = "d0c04f4b1951e4aeaaec8223ed2039e542f3aae805a6fa7f6d794e5afff5d272"

func TestAFileAsPeopleSaveItGivesTheSameToken(t *testing.T) {
	for _, text := range []string{
		"- {name: ann, role: support, sha256: " + sesame + "}",
		"\uFEFF# the help desk\r\n- name: ann\r\n  role: Support\r\n  sha256: ' " + strings.ToUpper(sesame) + "'\r\n",
		`[{"name": "ann", "role": "support", "sha256": "` + sesame + `"}]`,
	} {
		all, err := parse("tokens", []byte(text))
		id, found := all.find("sesame")
		if err != nil || !found || id != (adminapi.Identity{Name: "ann", Role: adminapi.Support}) {
			t.Errorf("%q gave %v, %v", text, id, err)
		}
		if _, found := all.find(sesame); found {
			t.Error("the hash passes for the token")
		}
	}
}

func TestAWrongFileNamesTheLineAndShowsNoToken(t *testing.T) {
	const first = "- {name: ann, role: viewer, sha256: " + sesame + "}\n"
	for text, want := range map[string]string{
		"SECRET":           "tokens:1: write a list",
		first + "- SECRET": "tokens:2: a token has the keys",
		first + "- {name: bo, role: viewer, sha256: SECRET}":              "tokens:2: sha256 is the token's hash",
		first + "- {name: bo, role: viewer, token: SECRET}":               "tokens:2: sha256 is the token's hash",
		first + "- {name: bo, role: SECRET, sha256: " + sesame + "}":      "tokens:2: a role is viewer, support or operator",
		first + `- {name: "a\nb", role: viewer, sha256: ""}`:              "tokens:2: a token needs a name",
		first + "- {name: bo, role: viewer, sha256: SECRET, until: 2030}": "tokens:2: a token has the keys",
		first + first:                      "tokens:2: this token is already listed",
		first + "- {name: SECRET":          "tokens:2: not valid YAML",
		strings.Repeat("#", maxFileSize+1): "at most 1 MiB",
	} {
		_, err := parse("tokens", []byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%.200q gave %s, want %q", text, got, want)
		}
	}
}

func TestAFileFollowsEdits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "tokens")
		add := func(name string) (string, Entry) {
			token, e, err := New(name, "operator")
			webtest.Must(t, err)
			webtest.Must(t, Add(path, e))
			return token, e
		}
		ann, _ := add("ann")
		var log strings.Builder
		file, err := Open(path, slog.New(slog.NewTextHandler(&log, nil)))
		webtest.Must(t, err)
		want := func(token, name string) {
			t.Helper()
			time.Sleep(time.Second)
			id, found := file.Identify(&http.Request{Header: http.Header{"Authorization": {"bearer  " + token}}})
			if id.Name != name || found != (name != "") {
				t.Errorf("got %v, %v, want %q", id, found, name)
			}
		}
		want(ann, "ann")
		bo, entry := add("Bo, {on call}: #2")
		want(bo, "Bo, {on call}: #2")

		webtest.Must(t, os.WriteFile(path, []byte("- {name"), 0o600))
		want(ann, "ann")
		want(ann, "ann")
		if strings.Count(log.String(), "not reloaded") != 1 {
			t.Errorf("logged %s", &log)
		}

		webtest.Must(t, os.WriteFile(path, []byte(entry.Line()), 0o600))
		want(ann, "")
		want(bo, entry.Name)
		webtest.Must(t, os.Remove(path))
		want(bo, "")
	})
}

func TestAddLeavesAFileThatItWouldBreakAsItIs(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tokens")
	webtest.Must(t, os.WriteFile(path, []byte("[]"), 0o600))
	_, e, _ := New("ann", "viewer")
	err := Add(path, e)
	if after, _ := os.ReadFile(path); err == nil || string(after) != "[]" {
		t.Errorf("got %v, and %q", err, after)
	}
}
