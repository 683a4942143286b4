//go:build unix

package main

import (
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestASupportTokenResetsOneCustomerAndCannotOpenABreaker(t *testing.T) {
	t.Parallel()
	dir, client := t.TempDir(), webtest.Client(t, false)
	run := func(token string, args ...string) (string, error) {
		cmd := exec.Command("fusebox", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "FUSEBOX_TOKEN="+token)
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			out = exit.Stderr
		}
		return strings.TrimSpace(string(out)), err
	}
	newToken := func(name, role string) string {
		token, err := run("", "token", name, "--role", role, "--tokens", "tokens.yaml")
		webtest.Must(t, err)
		return token
	}
	webtest.Must(t, os.WriteFile(filepath.Join(dir, "fusebox.yaml"), []byte(`
limits: {plan: {rate: 1/month, by: header.X-API-Key}}
guards: {api: {limits: [plan], breaker: {}}}
proxy:
  listen: 127.0.0.1:0
  upstreams: {app: {url: "`+webtest.Serve(t, func(http.ResponseWriter, *http.Request) {})+`"}}
  routes: [{match: /, guard: api, to: [app]}]`), 0o600))
	support := newToken("help desk", "support")
	s := startServe(t, dir, "--tokens", "tokens.yaml")

	webtest.Get(client, s.proxy, "X-API-Key: alice").Want(t, 200, "")
	webtest.Get(client, s.proxy, "X-API-Key: alice").Want(t, 429, "")
	_, err := run(support, "limit", "reset", "plan", "--key", "alice", "--author", "the boss", "--panel", s.panel)
	webtest.Must(t, err)
	webtest.Get(client, s.proxy, "X-API-Key: alice").Want(t, 200, "")
	if out, err := run(support, "breaker", "open", "api", "--panel", s.panel); err == nil || !strings.Contains(out, "ask an operator") {
		t.Errorf("opening a breaker gave %q, %v", out, err)
	}
	webtest.Eventually(t, "the journal has the token's name", func() bool {
		out, _ := run(support, "why", "plan", "--panel", s.panel)
		return strings.Contains(out, "by help desk")
	})

	viewer := newToken("prometheus", "viewer") // while it serves
	webtest.Eventually(t, "the new token reads metrics", func() bool {
		return webtest.Get(client, s.panel+"/metrics", "Authorization: Bearer "+viewer).StatusCode == http.StatusOK
	})
	webtest.Get(client, s.panel+"/metrics").Want(t, 401, "")
	stored, err := os.ReadFile(filepath.Join(dir, "tokens.yaml"))
	if shown := string(stored) + s.log(); err != nil || strings.Contains(shown, support) || strings.Contains(shown, viewer) {
		t.Errorf("a token shows in %s (%v)", shown, err)
	}

	webtest.Must(t, os.WriteFile(filepath.Join(dir, "tokens.yaml"), []byte("[oops"), 0o600))
	webtest.Eventually(t, "the status tells of the broken file", func() bool {
		out, _ := run(viewer, "status", "--panel", s.panel)
		return strings.Contains(out, "so 2 tokens from before")
	})
	webtest.Must(t, os.WriteFile(filepath.Join(dir, "tokens.yaml"), stored, 0o600))
	webtest.Eventually(t, "the status tells of it no more", func() bool {
		out, _ := run(viewer, "status", "--panel", s.panel)
		return strings.Contains(out, "GUARD") && !strings.Contains(out, "tokens from before")
	})
}
