package repotest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// What a release stored opens whole in every later one. These tests open its rules files and
// access logs. The state folder and the Redis data are opened by the tests of diskstore and redisstore.

// samples has the first release's every-key.yaml, the file that its init
// wrote, and the access log that its serve wrote under shop.yaml.
const samples = "internal/testkit/repotest/testdata/v1/"

func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestReleasedSamplesAreNeverEdited(t *testing.T) {
	for name, want := range map[string]string{
		"diskstore/testdata/v1/journal.v1.jsonl": "b37bfc6c65d95b7b",
		"diskstore/testdata/v1/overrides.json":   "644b1e173e325722",
		samples + "access.jsonl":                 "160291ff5c07410d",
		samples + "every-key.yaml":               "242c3e23bf42d70c",
		samples + "init.yaml":                    "eb36172a70634c6d",
		samples + "shop.yaml":                    "5070cbaee6fe113c",
		"redisstore/testdata/v1-serve.json":      "dd65c97bd8a98227",
		"redisstore/testdata/v1.json":            "343cac9b783a957b",
	} {
		if sum := sha256.Sum256([]byte(readText(t, name))); fmt.Sprintf("%x", sum[:8]) != want {
			t.Errorf("%s stands for what users already have: restore it, and put new samples in another file", name)
		}
	}
}

// Instances compare rules versions, so a fleet of mixed releases must agree on them.
// The version is a hash of the rules with their defaults, so it pins those too.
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
