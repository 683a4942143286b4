//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestServeAndCheckTakeAFileAndAFolderAsOneSetOfRules(t *testing.T) {
	t.Parallel()
	dir, client := t.TempDir(), webtest.Client(t, false)
	write := func(name, text string) { webtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	servedRules(t, filepath.Join(dir, "platform.yaml"), "rate: unlimited")
	webtest.Must(t, os.Mkdir(filepath.Join(dir, "teams"), 0o700))
	write("teams/pay.yaml", `limits: {pay: {rate: 0/s}}
guards: {pay: {limits: [pay]}}
proxy: {routes: [{match: /pay, guard: pay, to: [app]}]}`)

	s := startServe(t, dir, "-f", "platform.yaml", "-f", "teams")
	webtest.Get(client, s.proxy+"/").Want(t, 200, "hello")
	webtest.Get(client, s.proxy+"/pay").Want(t, 429, "")

	write("teams/shop.yaml", "\nguards: {pay: {}}")
	const conflict = "teams/shop.yaml:2: guards.pay: is already set in teams/pay.yaml:2"
	webtest.Eventually(t, "the conflict is logged", func() bool { return strings.Contains(s.log(), conflict) })
	webtest.Get(client, s.proxy+"/pay").Want(t, 429, "")

	check := exec.Command("fusebox", "check", "platform.yaml", "teams")
	check.Dir = dir
	if out, err := check.CombinedOutput(); err == nil || !strings.Contains(string(out), conflict) {
		t.Errorf("%v: %s", err, out)
	}
}
