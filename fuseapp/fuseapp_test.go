package fuseapp_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fuseapp"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// TestMain keeps a developer's own Redis, webhook and tokens out of the tests.
func TestMain(m *testing.M) {
	for name := range strings.FieldsSeq("REDIS NAMESPACE NOTIFY NOTIFY_FORMAT TOKEN TOKEN_FILE TOKENS") {
		os.Unsetenv("FUSEBOX_" + name)
	}
	m.Run()
}

func setUp(t *testing.T, yaml string) (path string) {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("FUSEBOX_PANEL", "127.0.0.1:0")
	t.Setenv("FUSEBOX_STATE", filepath.Join(dir, "state"))
	path = filepath.Join(dir, "fusebox.yaml")
	webtest.Must(t, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

func start(ctx context.Context, t *testing.T, path string) *fuseapp.App {
	t.Helper()
	app, err := fuseapp.StartWith(ctx, path, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	t.Cleanup(func() { webtest.Must(t, app.Close()) })
	return app
}

func TestAllButHealthOutlivesTheContextAndCloseKeepsTheCounts(t *testing.T) {
	const limits = "limits: {daily: {rate: 1/day}}\n"
	path, client := setUp(t, limits), webtest.Client(t, false)
	t.Setenv("FUSEBOX_PANEL", testtool.FreeAddress(t))
	ctx, terminate := context.WithCancel(t.Context())
	app := start(ctx, t, path)
	webtest.Get(client, app.PanelURL()+"/").Want(t, 200, "<html")
	webtest.Get(client, app.PanelURL()+"/healthz").Want(t, 200, "ok")

	terminate()
	webtest.Get(client, app.PanelURL()+"/healthz").Want(t, 503, "shutting down")
	app.Limiter("daily").Allow("")
	webtest.Get(client, app.PanelURL()+"/metrics").Want(t, 200, `fusebox_limit_admitted_total{limit="daily"} 1`)
	webtest.Must(t, os.WriteFile(path, []byte(limits+"guards: {g: {timeout: 3s}}"), 0o600))
	webtest.Eventually(t, "the edit applies", func() bool { return app.Guard("g").Timeout() == 3*time.Second })

	webtest.Must(t, app.Close())
	t.Setenv("FUSEBOX_FILE", path)
	if start(t.Context(), t, "").Limiter("daily").Allow("") { // on the same port
		t.Error("a restart forgot the count")
	}
}

func TestInstancesShareALimitThroughRedis(t *testing.T) {
	path := setUp(t, "limits: {all: {rate: 1/h, scope: fleet, on_store_error: refuse}}")
	t.Setenv("FUSEBOX_REDIS", redistest.Start(t).URL()+"?timeout=10s")
	for _, c := range []struct {
		instance, namespace string
		allowed             bool
	}{{"a", "shop", true}, {"b", "shop", false}, {"c", "blog", true}} {
		t.Setenv("FUSEBOX_INSTANCE", c.instance)
		t.Setenv("FUSEBOX_NAMESPACE", c.namespace)
		app := start(t.Context(), t, path)
		if allowed := app.Limiter("all").Allow(""); allowed != c.allowed || app.Status().Instance != c.instance {
			t.Errorf("%+v: %s got %t", c, app.Status().Instance, allowed)
		}
	}
}

func TestAServiceStartsWithoutItsRedisAndItsStateFolder(t *testing.T) {
	path := setUp(t, "limits: {all: {rate: 9/s, scope: fleet}}")
	t.Setenv("FUSEBOX_REDIS", strings.Replace(webtest.Refusing(t), "http", "redis", 1))
	t.Setenv("FUSEBOX_STATE", filepath.Join(path, "below-a-file"))
	if !start(t.Context(), t, path).Limiter("all").Allow("") {
		t.Error("the call was rejected")
	}
}

func TestATokenGuardsAllButHealth(t *testing.T) {
	path, client := setUp(t, "{}"), webtest.Client(t, false)
	t.Setenv("FUSEBOX_TOKEN", "sesame")
	url := start(t.Context(), t, path).PanelURL()
	webtest.Get(client, url+"/healthz").Want(t, 200, "ok")
	for _, private := range []string{"/metrics", "/api/v1/status"} {
		webtest.Get(client, url+private).Want(t, 401, "")
		webtest.Get(client, url+private, "Authorization: Bearer sesame").Want(t, 200, "")
	}
}

func TestEventsReachTheWebhookAndTheServicesOwnListener(t *testing.T) {
	path := setUp(t, "switches: {reviews: {}}")
	var posted, heard atomic.Bool
	t.Setenv("FUSEBOX_NOTIFY", webtest.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "reviews") {
			posted.Store(true)
		}
	}))
	opts := &fusebox.Options{OnEvent: func(fusebox.Event) { heard.Store(true) }}
	app, err := fuseapp.StartWith(t.Context(), path, opts)
	webtest.Must(t, err)
	defer app.Close()
	_, err = app.Override(t.Context(), fusebox.Override{
		Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.Off, Until: time.Now().Add(time.Hour),
	})
	webtest.Must(t, err)
	webtest.Eventually(t, "both are told", func() bool { return posted.Load() && heard.Load() })
}

func TestAFailedStartNamesTheVariableAndLeavesNothingOpen(t *testing.T) {
	taken := webtest.Serve(t, http.NotFound)
	for _, c := range []struct{ name, value, want string }{
		{"FUSEBOX_FILE", "missing.yaml", "missing.yaml: cannot read"},
		{"FUSEBOX_PANEL", ":0", "needs a token: set FUSEBOX_TOKEN"},
		{"FUSEBOX_PANEL", "8081", "FUSEBOX_PANEL: "},
		{"FUSEBOX_PANEL", taken, "another address with FUSEBOX_PANEL"},
		{"FUSEBOX_TOKEN_FILE", "missing", "FUSEBOX_TOKEN_FILE: "},
		{"FUSEBOX_TOKENS", "missing", "FUSEBOX_TOKENS: "},
		{"FUSEBOX_NAMESPACE", "shop", "FUSEBOX_NAMESPACE needs FUSEBOX_REDIS"},
		{"FUSEBOX_NOTIFY_FORMAT", "slack", "FUSEBOX_NOTIFY_FORMAT needs FUSEBOX_NOTIFY"},
		{"FUSEBOX_REDIS", "http://user:secret@127.0.0.1", "FUSEBOX_REDIS: "},
	} {
		t.Run(c.name, func(t *testing.T) {
			address := testtool.FreeAddress(t)
			t.Setenv("FUSEBOX_FILE", setUp(t, "{}"))
			t.Setenv("FUSEBOX_PANEL", address)
			t.Setenv(c.name, c.value)
			_, err := fuseapp.Start(t.Context(), "")
			if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("got %v, want %q", err, c.want)
			}
			free, err := net.Listen("tcp", address)
			webtest.Must(t, err)
			free.Close()
		})
	}
}
