package redisstore_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

const keyedRules = `
limits: {api: {rate: 100/h, by: header.X-API-Key, scope: fleet}}
switches: {reviews: {}, coupons: {}}
guards: {pay: {limits: [api], breaker: {}}}
`

func keyedBox(t *testing.T, store fusebox.Store, err error) *fusebox.Box {
	t.Helper()
	must(t, err)
	r, err := rules.Parse([]byte(strings.Replace(keyedRules, "breaker: {}", "breaker: {by: host}", 1)))
	must(t, err)
	box, err := fusebox.New(r, &fusebox.Options{Store: store, Instance: "next", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = box.Close() })
	return box
}

// The sample has the stored forms of overrides for keys, a drill, one that was put back, and an
// undo, in the layout of overrides.json. Every later release must read it, so never edit it.
func TestStoredKeyOverridesDrillsAndUndosAreStillRead(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("testdata/v1-keys/overrides.json")
	must(t, err)
	var file struct {
		Overrides []struct {
			Key               string
			Expires, Override json.RawMessage
		}
	}
	must(t, json.Unmarshal(sample, &file))
	check := func(box *fusebox.Box, want ...string) {
		t.Helper()
		s := box.Status()
		all := slices.Concat(s.KeyOverrides, s.Overrides)
		var got []string
		for _, o := range all {
			got = append(got, strings.TrimSpace(string(o.Kind)+" "+o.Name+" "+o.Key))
		}
		if want = append([]string{"limit api fp:3df958fdad277690", "breaker pay a.example", "fault pay"}, want...); !slices.Equal(got, want) || all[2].Delay != 2*time.Second || all[2].Share != 0.2 {
			t.Errorf("got %+v, want %q", all, want)
		}
	}

	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1-keys")))
	store, err := diskstore.Open(dir)
	check(keyedBox(t, store, err), "switch reviews")

	server := redistest.Start(t)
	for _, r := range file.Overrides {
		server.Do("HSET", "fusebox:default:v1:{default}:overrides", r.Key, `7258118460000 {"expires":`+string(r.Expires)+`,"data":`+string(r.Override)+`}`)
	}
	store, err = redisstore.Open(server.URL()+longTimeout, nil)
	check(keyedBox(t, store, err)) // where the undo counts
}

// Users have set up this user. A command that it lacks would break them.
func TestTheDocumentedACLIsTheReleasedOne(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/reference/redis.md")
	must(t, err)
	released, err := os.ReadFile("testdata/v1-acl.txt")
	must(t, err)
	if !strings.Contains(string(page), "```\n"+string(released)+"```") {
		t.Errorf("docs/reference/redis.md lacks the released line:\n%s", released)
	}
}

func TestTheDocumentedKeyNameIsTheStoredOne(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/reference/storage.md")
	must(t, err)
	if _, err := exec.LookPath("sha256sum"); err != nil {
		t.Skip(err)
	}
	hash, err := exec.CommandContext(t.Context(), "sh", "-c", string(regexp.MustCompile("printf 'fp:.*").Find(page))).Output()
	must(t, err)
	server := redistest.Start(t)
	store, err := redisstore.Open(server.URL()+longTimeout, nil)
	keyedBox(t, store, err).Limiter("api").Allow("partner-7")
	if keys := server.Keys("*:api"); !slices.Equal(keys, []string{"fusebox:default:v1:{" + strings.TrimSpace(string(hash)) + "}:api"}) {
		t.Errorf("the docs give %s, and Redis has %q", hash, keys)
	}
}
