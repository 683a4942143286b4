package decide

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/replay"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestEveryKindOfDecisionIsLoggedAndCanBeReplayed(t *testing.T) {
	const rules = `
limits:
  key: {rate: 1/h, by: header.X-Key}
  user: {rate: 3/h, by: user}
  client: {rate: 1/h, by: ip}
  trial: {rate: 1/h, dry_run: true}
  tokens: {rate: 1000/h, settle: code}
guards:
  web: {limits: [key]}
  jobs: {limits: [user, trial]}
  edge: {limits: [client]}
  llm: {limits: [tokens], breaker: {consecutive: 1, dry_run: true}}
decide:
  routes: [{match: /api/, guard: web}]
  envoy: [{domain: edge, descriptor: [ip], guard: edge}]`
	path := filepath.Join(t.TempDir(), "access.jsonl")
	log, err := accesslog.Open(path, nil)
	webtest.Must(t, err)
	f := newFixture(t, rules, nil)
	f.accessLog = log
	webtest.Must(t, f.reload(rules))

	for _, path := range []string{"/auth", "/auth/nginx"} {
		f.get(path, "X-Forwarded-Uri: /api/a?q=secret", "X-Forwarded-For: 192.0.2.1", "X-Key: secret")
	}
	for _, cost := range []string{"1", "2", "1"} {
		f.post("/v1/check", `{"guard": "jobs", "labels": {"user": "ann"}, "cost": `+cost+`}`)
	}
	for range 2 {
		var got struct{ Permit string }
		webtest.Must(t, json.Unmarshal([]byte(f.post("/v1/acquire", `{"guard": "llm"}`).Text), &got))
		f.post("/v1/done", `{"permit": "`+got.Permit+`", "outcome": "failure", "settle": 42}`)
	}
	envoy := f.listen().envoy()
	for _, ip := range []string{"192.0.2.7", "192.0.2.7", "192.0.2.8"} {
		_, err := envoy.send(request("ip="+ip, "unlimited=1"))
		webtest.Must(t, err)
	}
	webtest.Must(t, log.Close())

	data, err := os.ReadFile(path)
	webtest.Must(t, err)
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	want := [][]string{
		{`"via":"auth"`, `"ip":"192.0.2.1"`, `"path":"/api/a","route":"/api/","status":200,"outcome":"passed"`},
		{`"status":429,"outcome":"limited","guard":"web","rule":"key"`, fingerprint.Of("secret").String()},
		{`"via":"check","asked":"jobs"`, `"labels":{"user":"ann"}`},
		{`"cost":2`, `"outcome":"passed"`, `"would_reject":[{"limit":"trial"}]`},
		{`"rule":"user"`},
		{`"via":"acquire"`, `"settled":{"tokens":42}`},
		{`"would_reject":[{"breaker":"llm"}]`},
		{`"via":"envoy","asked":"edge"`, `"status":200`},
		{`"rule":"client"`},
		{`"status":200`, "192.0.2.8"},
	}
	if len(lines) != len(want) || bytes.Contains(data, []byte("secret")) {
		t.Fatalf("the log is\n%s", data)
	}
	for i, line := range lines {
		for _, part := range want[i] {
			if !strings.Contains(line, part) {
				t.Errorf("want %s in %s", part, line)
			}
		}
	}

	// Without routes, the lines of forward-auth go to the guard that they name too.
	for _, rules := range []string{rules, strings.Replace(rules, "  routes:", "  #", 1)} {
		logs := []replay.Log{{Name: path, Reader: bytes.NewReader(data)}}
		report, err := replay.Run(t.Context(), parse(t, rules), logs, replay.Options{Reorder: replay.DefaultReorder})
		webtest.Must(t, err)
		if report.Refused != 3 || report.Unrouted != 0 {
			t.Errorf("replay rejects %d, want 3, and has no guard for %d", report.Refused, report.Unrouted)
		}
	}
}
