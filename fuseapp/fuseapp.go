// Package fuseapp sets up Fusebox for a Go service in one call: rules that follow their file, Redis or a
// state folder, the dashboard and its API, Prometheus metrics and notifications.
//
// It is set by the environment variables of fusebox serve, all of which may be left out:
//
//	FUSEBOX_REDIS, FUSEBOX_NAMESPACE                   Redis, for fleet limits, overrides and the journal
//	FUSEBOX_STATE                                      the state folder, by default one for this rules file
//	FUSEBOX_PANEL                                      the panel's address, 127.0.0.1:8081 by default
//	FUSEBOX_TOKEN, FUSEBOX_TOKEN_FILE, FUSEBOX_TOKENS  who may use the panel
//	FUSEBOX_NOTIFY, FUSEBOX_NOTIFY_FORMAT              a webhook for trouble, overrides and reloads
//	FUSEBOX_INSTANCE                                   this instance's name
//
// The panel has a listener of its own, so it is never exposed with the service's routes. Without a token it
// listens only on loopback, where anyone on the machine may use it.
package fuseapp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/app"
	"github.com/fusebox/fusebox/internal/config"
)

// An App is a running [fusebox.Box], whose methods it has.
type App struct {
	*fusebox.Box
	panelURL string
	close    func() error
}

// Start puts the rules at path in force, and follows edits to them as rules.Watch does. The path is that of
// a file or a folder. If it is empty, it is FUSEBOX_FILE, or else fusebox.yaml.
//
// It fails, and leaves nothing open, if the rules or a variable are wrong or the panel's address is taken.
// A Redis that is down or a state folder that cannot be opened is only logged, so that the service can start.
//
// When ctx ends, the panel's /healthz begins to fail. All else goes on until [App.Close], for the requests
// that the service still has to finish.
func Start(ctx context.Context, path string) (*App, error) { return StartWith(ctx, path, nil) }

// StartWith is [Start] with a logger, hooks or a classifier of your own. The stores come from the variables,
// so opts must have none, and FUSEBOX_INSTANCE comes before its Instance.
func StartWith(ctx context.Context, path string, opts *fusebox.Options) (*App, error) {
	o := *cmp.Or(opts, new(fusebox.Options))
	if o.Store != nil || o.LocalStore != nil {
		return nil, errors.New("fuseapp: set FUSEBOX_REDIS or FUSEBOX_STATE in place of a store, or use fusebox.New")
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	settings := app.FromEnv(path)
	path = settings.Files[0]
	rules, err := config.LoadRules(path)
	if err != nil {
		return nil, err
	}
	running, err := app.Open(ctx, settings, rules, o)
	if err != nil {
		return nil, err
	}

	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() { config.WatchRules(watching, path, running.Box) })
	running.Start(ctx, nil)
	o.Logger.InfoContext(ctx, "fusebox: started", "panel", running.PanelURL(), "rules", path)

	return &App{Box: running.Box, panelURL: running.PanelURL(), close: sync.OnceValue(func() error {
		stop()
		watcher.Wait()
		return running.Close()
	})}, nil
}

// PanelURL returns where the dashboard is. Its API, /metrics and /healthz are below that.
func (a *App) PanelURL() string { return a.panelURL }

// Close stops watching, the panel and the notifications, and then does [fusebox.Box.Close], which stores
// the latest counts. Call it once the service has finished its requests. It may be called twice.
func (a *App) Close() error { return a.close() }
