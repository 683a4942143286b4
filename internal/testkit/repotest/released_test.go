package repotest

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// What a release stored opens whole in every later one. These tests open its rules files and
// access logs. The state folder and the Redis data are opened by the tests of diskstore and redisstore.

// samples has the first release's every-key.yaml, the file that its init
// wrote, and the access log that its serve wrote under shop.yaml.
const samples = "internal/testkit/repotest/testdata/v1/"

// secondSamples has the same of the release 2e980bb, and its state folder and Redis data.
// NAME.loaded.txt is what that release made of NAME.yaml.
const secondSamples = "internal/testkit/repotest/testdata/2e980bb/"

func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// digest hashes a file, or all the files in a folder.
func digest(t *testing.T, name string) string {
	t.Helper()
	hash := sha256.New()
	err := fs.WalkDir(os.DirFS(root), path.Clean(name), func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_, err = io.WriteString(hash, readText(t, file))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

func TestReleasedSamplesAreNeverEdited(t *testing.T) {
	for name, want := range map[string]string{
		"diskstore/testdata/v1/journal.v1.jsonl":     "b37bfc6c65d95b7b",
		"diskstore/testdata/v1/overrides.json":       "644b1e173e325722",
		samples + "access.jsonl":                     "160291ff5c07410d",
		samples + "every-key.yaml":                   "242c3e23bf42d70c",
		samples + "init.yaml":                        "eb36172a70634c6d",
		samples + "shop.yaml":                        "5070cbaee6fe113c",
		"redisstore/testdata/v1-serve.json":          "dd65c97bd8a98227",
		"redisstore/testdata/v1-keys":                "1342a108ac178fe1",
		"redisstore/testdata/v1-quotas.json":         "524f4f0f69329821",
		"internal/testkit/repotest/testdata/dc1b957": "26f2c5623b0bd3e8",
		secondSamples:                                "52458fb546c4dc3e",
		"redisstore/testdata/v1.json":                "343cac9b783a957b",
	} {
		if digest(t, name) != want {
			t.Errorf("%s stands for what users already have: restore it, and put new samples in another file", name)
		}
	}
}

// The version is a hash of the rules with their defaults, so it shows that a file still means the same.
func TestReleasedRulesFilesLoadWithTheReleasedVersion(t *testing.T) {
	for name, want := range map[string]string{
		"every-key.yaml": "version 4611da86d253, 2 upstreams, 1 routes",
		"init.yaml":      "version 603833ef2bdd, 1 upstreams, 2 routes",
		"shop.yaml":      "version 2ea230fdaeb4, 1 upstreams, 2 routes",
	} {
		file, err := config.Load(filepath.Join(root, samples, name))
		if err != nil {
			t.Fatal(err)
		}
		box, err := fusebox.New(file.Rules, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		got := fmt.Sprintf("version %s, %d upstreams, %d routes", box.Status().Rules.Version, len(file.Proxy.Upstreams), len(file.Proxy.Routes))
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestAReleasedAccessLogIsReadWhole(t *testing.T) {
	log, err := accesslog.NewReader("access.jsonl", strings.NewReader(readText(t, samples+"access.jsonl")), []string{"header.X-API-Key"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"2026-12-26T10:43:30.558247231Z 127.0.0.1 GET shop.example.com/items/7 fp:3df958fdad277690",
		"2026-12-26T10:43:30.568807148Z 127.0.0.1 GET shop.example.com/items/7 fp:3df958fdad277690",
		"2026-12-26T10:43:30.572737046Z 127.0.0.1 GET shop.example.com/items/7 fp:3df958fdad277690",
		"2026-12-26T10:43:30.574621471Z 127.0.0.1 GET shop.example.com/reviews fp:3df958fdad277690",
	} {
		r, err := log.Next()
		if err != nil {
			t.Fatal(err)
		}
		at := time.Unix(0, r.Time).UTC().Format(time.RFC3339Nano)
		if got := fmt.Sprintf("%s %s %s %s%s %s", at, r.Peer, r.Method, r.Host, r.Target, r.Labels[0].Text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if _, err := log.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after the last line: %v", err)
	}
}

func TestRulesFilesOfTheSecondReleaseLoadAsTheyDid(t *testing.T) {
	t.Setenv("SEARCH_TOKEN", "")
	folder, err := filepath.Abs(filepath.Join(root, secondSamples))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"every-key", "init"} {
		file, err := config.Load(filepath.Join(folder, name+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		sections, err := json.Marshal(map[string]any{"proxy": file.Proxy, "decide": file.Decide})
		if err != nil {
			t.Fatal(err)
		}
		// The sample's paths are relative to its folder.
		slashed := strings.ReplaceAll(string(sections), `\\`, "/")
		relative := strings.ReplaceAll(slashed, filepath.ToSlash(folder)+"/", "")
		wantRules, wantSections, _ := strings.Cut(readText(t, secondSamples+name+".loaded.txt"), "---\n")
		wantSameValues(t, string(config.Format(file.Rules)), wantRules)
		wantSameValues(t, relative, wantSections)
	}
}

// wantSameValues compares two documents of YAML or JSON, whatever their layout and the order of their keys.
func wantSameValues(t *testing.T, got, want string) {
	t.Helper()
	var a, b map[string]any
	if err := errors.Join(yaml.Unmarshal([]byte(got), &a), yaml.Unmarshal([]byte(want), &b)); err != nil {
		t.Fatal(err)
	}
	if len(b) == 0 || !reflect.DeepEqual(a, b) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAnAccessLogOfTheSecondReleaseIsReadWhole(t *testing.T) {
	text := readText(t, secondSamples+"access.jsonl")
	labels := []string{"header.X-API-Key", "header.X-API-Key, path.model", "header.X-Plan"}
	log, err := accesslog.NewReader("access.jsonl", strings.NewReader(text), labels, nil)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(text) {
		var want struct {
			Time                   time.Time
			IP, Method, Host, Path string
			Status                 int
			Labels                 map[string]string
		}
		if err := json.Unmarshal([]byte(line), &want); err != nil {
			t.Fatal(err)
		}
		r, err := log.Next()
		if err != nil {
			t.Fatal(err)
		}
		got := []any{r.Time, r.Peer, r.Method, r.Host, r.Target, r.Status}
		if !slices.Equal(got, []any{want.Time.UnixNano(), want.IP, want.Method, want.Host, want.Path, want.Status}) {
			t.Errorf("got %v from %s", got, line)
		}
		for i, name := range labels {
			if got := r.Labels[i]; !got.Known || got.Text != want.Labels[name] {
				t.Errorf("%s is %+v in %s", name, got, line)
			}
		}
	}
	if _, err := log.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after the last line: %v", err)
	}
}
