package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

// The acts themselves are tested in fake time, in internal/cli/demo. This is the start of a real one.
func TestDemoServesItsDashboardAndEndsCleanlyWhenInterrupted(t *testing.T) {
	t.Setenv("FUSEBOX_TOKEN", "")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	screen, out := io.Pipe()
	cmd := demoCommand()
	cmd.SetOut(out)
	cmd.SetArgs([]string{"--stay", "--panel", "127.0.0.1:0"})
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.ExecuteContext(ctx)
		_ = out.Close()
	}()

	var status fusebox.Status
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if dashboard, ok := strings.CutPrefix(lines.Text(), "Live dashboard: "); ok {
			status = demoStatus(t, dashboard)
		}
		if strings.HasPrefix(lines.Text(), "   1 s ") {
			interrupt()
		}
	}
	if err := <-ended; err != nil {
		t.Error(err)
	}
	if !slices.ContainsFunc(status.Guards, func(g fusebox.GuardStatus) bool { return g.Name == "inventory" }) {
		t.Errorf("the dashboard shows %+v", status.Guards)
	}
}

func TestDemoMovesItsDashboardOffATakenPortUnlessThatPortWasChosen(t *testing.T) {
	other, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	taken := other.Addr().String()

	moved, err := listenDashboard(t.Context(), "", taken, adminapi.Gate{Authorized: true})
	if err != nil {
		t.Fatal(err)
	}
	defer moved.Close()
	if got := moved.Addr().String(); got == taken || !strings.HasPrefix(got, "127.0.0.1:") {
		t.Errorf("with %s taken, the dashboard is at %s", taken, got)
	}
	if _, err := listenDashboard(t.Context(), taken, "127.0.0.1:0", adminapi.Gate{Authorized: true}); err == nil || !strings.Contains(err.Error(), taken) {
		t.Errorf("choosing %s gave the error %v", taken, err)
	}
}

func demoStatus(t *testing.T, dashboard string) (status fusebox.Status) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, dashboard+adminapi.StatusPath, http.NoBody)
	if err != nil {
		t.Fatal(err)
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if err := json.NewDecoder(res.Body).Decode(&status); err != nil {
		t.Fatal(err)
	}
	return status
}
