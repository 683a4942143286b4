package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

const incidentRules = `
limits:
  checkout: {rate: 1000/s}
switches:
  reviews: {}
guards:
  payment:
    breaker: {consecutive: 3, open_for: 1h}
  checkout: {limits: [checkout]}
  reviews: {switch: reviews}
proxy:
  listen: 127.0.0.1:0
  upstreams:
    bank: {url: %[1]q, guard: payment}
    shop: {url: %[1]q}
  routes:
    - {match: /pay, to: [bank]}
    - {match: /checkout, guard: checkout, to: [shop]}
    - {match: /reviews, guard: reviews, to: [shop]}
`

// An incident is a shop whose upstream can be broken, and the terminal of whoever is on call.
type incident struct {
	*testing.T

	dir    string
	broken atomic.Bool
}

func newIncident(t *testing.T) *incident {
	t.Helper()
	in := &incident{T: t, dir: t.TempDir()}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if in.broken.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(upstream.Close)
	in.must(os.WriteFile(filepath.Join(in.dir, "fusebox.yaml"), fmt.Appendf(nil, incidentRules, upstream.URL), 0o600))
	return in
}

func (in *incident) must(err error) {
	in.Helper()
	if err != nil {
		in.Fatal(err)
	}
}

func (in *incident) eventually(what string, holds func() bool) {
	in.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			in.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (in *incident) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(in.Context(), "fusebox", args...)
	cmd.Dir = in.dir
	cmd.Env = append(os.Environ(), "XDG_STATE_HOME="+in.dir, "FUSEBOX_TOKEN=", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// An onCall is one running instance, as its operator reaches it.
type onCall struct {
	*incident

	proxy, panel string
	kill         func()
}

func (in *incident) serve(args ...string) onCall {
	in.Helper()
	log, err := os.CreateTemp(in.dir, "log")
	in.must(err)
	defer log.Close()
	cmd := in.command(append([]string{"serve", "--panel", "127.0.0.1:0"}, args...)...)
	cmd.Stderr = log
	in.must(cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	in.Cleanup(kill)
	var serving []string
	in.eventually("serve prints its addresses", func() bool {
		text, _ := os.ReadFile(log.Name())
		serving = regexp.MustCompile(`proxy=(\S+) panel=(\S+) `).FindStringSubmatch(string(text))
		return serving != nil
	})
	return onCall{in, serving[1], serving[2], kill}
}

func (o onCall) get(path string) int {
	o.Helper()
	request, err := http.NewRequestWithContext(o.Context(), http.MethodGet, o.proxy+path, nil)
	o.must(err)
	response, err := http.DefaultClient.Do(request)
	o.must(err)
	defer response.Body.Close()
	return response.StatusCode
}

func (o onCall) wantStatus(path string, want int) {
	o.Helper()
	if got := o.get(path); got != want {
		o.Fatalf("%s responds %d, want %d", path, got, want)
	}
}

// run types a command line, in which _ stands for a space inside an argument.
// It returns standard output if the command succeeds, and standard error if not.
func (o onCall) run(line string) (code int, text string) {
	args := strings.Fields(line)
	for i, arg := range args[1:] {
		args[i+1] = strings.Trim(strings.ReplaceAll(arg, "_", " "), `"`)
	}
	var stdout, stderr bytes.Buffer
	cmd := o.command(args...)
	cmd.Env = append(cmd.Env, "FUSEBOX_PANEL="+o.panel)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if cmd.Run() != nil {
		return cmd.ProcessState.ExitCode(), stderr.String()
	}
	return 0, stdout.String()
}

func (o onCall) expect(code int, line string, patterns ...string) string {
	o.Helper()
	got, text := o.run(line)
	o.Logf("$ fusebox %s\n%s", line, text)
	if got != code {
		o.Fatalf("it exits %d, want %d", got, code)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			o.Fatalf("nothing matches %s", pattern)
		}
	}
	return text
}

func (o onCall) await(line, pattern string) {
	o.Helper()
	o.eventually(fmt.Sprintf("%s prints %s", line, pattern), func() bool {
		_, text := o.run(line)
		return regexp.MustCompile(pattern).MatchString(text)
	})
	o.expect(0, line)
}

func TestAnOperatorFindsTheCauseForcesTheBreakerRestartsAndUndoes(t *testing.T) {
	t.Parallel()
	in := newIncident(t)
	o := in.serve()
	o.expect(0, "status", "disk store up", "Nothing is open, off, shedding or overridden")

	in.broken.Store(true)
	for range 3 {
		o.wantStatus("/pay", http.StatusInternalServerError)
	}
	o.wantStatus("/pay", http.StatusServiceUnavailable)
	o.expect(0, "status", `(?s)breaker +payment +open .*GUARD`, `error: .*500`)
	o.await("why payment", `closed -> open.*\n.*consecutive: 3 against 3\n.*error: .*500`)

	listed := o.expect(0, "incidents --since 1h", `so far +guard payment +4 +critical +open`)
	id := regexp.MustCompile(`\n(\w+) `).FindStringSubmatch(listed)[1]
	o.expect(0, "incidents "+id, `^# Incident \w+: guard "payment"`)
	o.expect(0, "incidents --json", `^\[`, `"name": ?"payment"`, `"affected": ?4`)
	o.expect(1, "incidents nosuchid", "no incident")

	in.broken.Store(false)
	o.expect(0, "breaker open payment --for 30m --reason double_charges", "held open for 30m", "fusebox breaker auto payment")
	o.kill()
	o.expect(1, "status", "no answer from the panel", "--panel")

	o = in.serve()
	o.wantStatus("/pay", http.StatusServiceUnavailable)
	me, err := user.Current()
	in.must(err)
	o.expect(0, "status", `payment +open .*\(in (29|30)m.*override by `+regexp.QuoteMeta(me.Username)+": double charges")
	o.expect(0, "why payment", "consecutive: 3 against 3")
	o.expect(0, `__complete breaker auto ""`, `^payment\n:`)

	o.expect(0, "breaker auto payment --author night-shift --reason fixed", "follows the rules again")
	o.wantStatus("/pay", http.StatusOK)
	o.await("why payment", "night-shift")
	o.expect(1, "breaker auto payment", "payment")
}

func TestAnOperatorChangesALimitAndASwitchBehindAToken(t *testing.T) {
	t.Parallel()
	in := newIncident(t)
	in.must(os.WriteFile(filepath.Join(in.dir, "token"), []byte("\uFEFFsesame\r\n"), 0o600))
	o := in.serve("--token-file", "token")
	o.expect(1, "status", "FUSEBOX_TOKEN")
	const token = " --token-file token"

	var held fusebox.Override
	in.must(json.Unmarshal([]byte(o.expect(0, "limit set checkout 0 / min --json"+token)), &held))
	if held.Rate != (fusebox.Rate{Per: time.Minute}) || held.Until.Sub(held.Since).Round(time.Minute) != time.Hour {
		t.Errorf("got %+v, want 0/min for an hour", held)
	}
	o.wantStatus("/checkout", http.StatusTooManyRequests)
	o.expect(0, "limit auto checkout"+token)
	o.expect(1, "switch off revews"+token, `did you mean "reviews"`)
	o.expect(1, "why paymnet"+token, `did you mean "payment"`)
	o.expect(0, "__complete why"+token+" re", `^reviews\n:`)
	o.expect(0, "switch off reviews --for 2d"+token, "held off for 2d", "To undo it: fusebox switch auto reviews --token-file token\n")
	o.wantStatus("/reviews", http.StatusServiceUnavailable)

	var status fusebox.Status
	in.must(json.Unmarshal([]byte(o.expect(0, "status --json"+token)), &status))
	if len(status.Overrides) != 1 || status.Overrides[0].Name != "reviews" {
		t.Errorf("got overrides %+v", status.Overrides)
	}
	o.await("why --all"+token, `(?s)override reviews.*override checkout`)
	var journal adminapi.Journal
	in.must(json.Unmarshal([]byte(o.expect(0, "why checkout -n 1 --json"+token)), &journal))
	if len(journal.Events) != 1 || journal.Events[0].Name != "checkout" {
		t.Errorf("got events %+v", journal.Events)
	}
}

func TestOneFlipDegradesThreeInstancesAndExpiresByItself(t *testing.T) {
	t.Parallel()
	in, redis := newIncident(t), redistest.Start(t)
	var fleet []onCall
	for _, name := range []string{"a", "b", "c"} {
		fleet = append(fleet, in.serve("--redis", redis.URL()+"?timeout=5s", "--instance", name))
	}
	a, b := fleet[0], fleet[1]
	allRespond := func(code int) {
		for _, o := range fleet {
			in.eventually(fmt.Sprint(o.proxy, " responds ", code), func() bool { return o.get("/reviews") == code })
		}
	}
	a.await("status", "redis store up, 3 instances")
	a.expect(0, "switch off reviews --reason overload")
	allRespond(http.StatusServiceUnavailable)
	b.await("status", `switch +reviews +off +all .*overload`)
	b.expect(0, "switch off reviews --for 2s")
	allRespond(http.StatusOK)

	in.broken.Store(true)
	for range 3 {
		b.wantStatus("/pay", http.StatusInternalServerError)
	}
	in.broken.Store(false)
	a.await("status", `breaker +payment +open +b `)
	a.await("why payment", ` b +breaker closed -> open`)

	redis.Stop()
	a.expect(1, "switch off reviews", "--local")
	a.expect(0, "switch off reviews --local", "one instance only", "To undo it: fusebox switch auto reviews", " --local\n")
	a.wantStatus("/reviews", http.StatusServiceUnavailable)
	b.wantStatus("/reviews", http.StatusOK)
	a.await("status", `(?s)store +redis +down.*on this instance only`)
	a.expect(0, "why reviews", "only what the instance remembers")
	a.expect(0, "switch auto reviews --local")
	a.wantStatus("/reviews", http.StatusOK)
}
