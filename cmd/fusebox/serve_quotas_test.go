package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// The rules and the commands are those of docs/reference/limits.md, with smaller quotas and this test's addresses.
func TestThreeProxiesSellThreePlansAndSupportWorksFromAny(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/reference/limits.md")
	webtest.Must(t, err)
	rules := strings.NewReplacer(
		"1000/month", "4/month", "100000/month", "10/month", "10.0.0.0/8", "127.0.0.1", "proxy:\n", "proxy:\n  listen: 127.0.0.1:0\n",
		"http://127.0.0.1:9000", webtest.Serve(t, func(http.ResponseWriter, *http.Request) {}),
	).Replace(string(regexp.MustCompile("```yaml\n([^`]*)").FindSubmatch(page)[1]))
	dir, client, redis := t.TempDir(), webtest.Client(t, false), redistest.Start(t).URL()+"?timeout=20s"
	webtest.Must(t, os.WriteFile(filepath.Join(dir, "fusebox.yaml"), []byte(rules), 0o600))
	var proxies [3]served
	for i := range proxies {
		proxies[i] = startServe(t, dir, "--redis", redis, "--instance", fmt.Sprint("proxy", i))
	}

	passes := func(proxy int, key, plan string) bool {
		return webtest.Get(client, proxies[proxy%3].proxy, "X-API-Key: "+key, "X-Plan: "+plan).StatusCode == http.StatusOK
	}
	wantPasses := func(want int, key, plan string) {
		t.Helper()
		got := 0
		for i := range 15 {
			if passes(i, key, plan) {
				got++
			}
		}
		if got != want {
			t.Errorf("%s on the plan %s: %d of 15 requests passed, want %d", key, plan, got, want)
		}
	}
	run := func(proxy int, want string, args ...string) {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), "fusebox", append(args, "--panel", proxies[proxy].panel)...).CombinedOutput()
		if err != nil || !regexp.MustCompile(want).Match(out) {
			t.Errorf("%s: %v, want %q in:\n%s", args, err, want, out)
		}
	}
	documented := func(verb, key string) (args []string) {
		line := regexp.MustCompile(`(?m)^fusebox (limit ` + verb + ` .*)`).FindSubmatch(page)[1]
		for _, word := range regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(strings.Replace(string(line), "KEY", key, 1), -1) {
			args = append(args, strings.Trim(word, `"`))
		}
		return args
	}

	wantPasses(4, "alice", "free")
	wantPasses(10, "bob", "pro")
	wantPasses(15, "carol", "enterprise")
	wantPasses(6, "alice", "pro")
	for i := range proxies {
		run(i, `10/month \(tier pro\) +10 +0 `, documented("show", "alice")...)
	}

	run(1, `unlimited \(tier enterprise\) +15 `, documented("show", "carol")...)
	run(1, "no calls counted", documented("show", "zoe")...)
	carol := fingerprint.Of("carol").String()
	run(2, carol+` +enterprise +15\n(.* pro +10\n){2}\n3 keys spent 35 `, "usage", "plan")
	run(2, `^key,tier,spent\n`+carol+`,enterprise,15\n`, "usage", "plan", "--csv")
	run(2, `^\[\s+{"key":"`+carol+`","tier":"enterprise","spent":15},`, "usage", "plan", "--json")
	run(2, `^\[\s+\]\n$`, "usage", "plan", "--json", "--period", "previous")

	run(1, "", documented("reset", "alice")...)
	wantPasses(10, "alice", "pro")
	wantPasses(0, "bob", "pro")
	webtest.Eventually(t, "another instance has the reset in its journal", func() bool {
		return strings.Contains(webtest.Get(client, proxies[2].panel+"/api/v1/journal").Text, "ticket 4711")
	})

	run(2, "0/s", documented("set", "carol")...)
	for i := range proxies {
		webtest.Eventually(t, "the ban applies", func() bool { return !passes(i, "carol", "enterprise") })
	}
	wantPasses(15, "dave", "enterprise")

	run(0, "held at 6/month", "limit", "set", "plan", "6/month")
	run(0, `6/month \(override\)`, "status")
}
