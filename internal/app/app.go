// Package app sets up a Box with its stores, its panel and its notifications, for fusebox serve and fuseapp alike.
package app

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/notify"
	"github.com/fusebox/fusebox/internal/tokens"
)

// An App is a Box and what runs beside it.
type App struct {
	Box *fusebox.Box

	log      *slog.Logger
	store    fusebox.Store
	notifier *notify.Notifier
	gate     adminapi.Gate
	tokens   *tokens.File // nil without named tokens
	listener net.Listener

	// These are set by Start.
	panel      *http.Server
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open puts rules in force, and takes the panel's address. It fills in the stores of opts, which must have a Logger.
// If it fails, it leaves nothing open.
func Open(ctx context.Context, s Settings, rules fusebox.Rules, opts fusebox.Options) (_ *App, err error) {
	a := &App{log: opts.Logger}
	if s.Namespace != "" && s.Redis == "" {
		return nil, settingErrorf("%s needs %s", s.name("namespace"), s.name("redis"))
	}
	a.notifier, err = s.notifier(a.log)
	if err != nil {
		return nil, err
	}
	a.gate, a.tokens, err = s.Gate(a.log)
	if err != nil {
		return nil, err
	}
	a.listener, err = s.Listen(ctx, a.gate)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = a.listener.Close() // err is the one that matters
		}
	}()
	opts.Store, opts.LocalStore, err = s.openStores(a.log)
	if err != nil {
		return nil, err
	}
	a.store = opts.Store
	opts.Instance = cmp.Or(s.Instance, opts.Instance)
	own := opts.OnEvent
	opts.OnEvent = func(e fusebox.Event) {
		a.notifier.OnEvent(e)
		if own != nil {
			own(e)
		}
	}
	a.Box, err = fusebox.New(rules, &opts)
	if err != nil {
		return nil, err
	}
	return a, nil
}

// notifier returns nil if there is no URL to notify.
func (s Settings) notifier(log *slog.Logger) (*notify.Notifier, error) {
	format, err := notify.ParseFormat(s.NotifyFormat)
	if err != nil {
		return nil, settingErrorf("%s: %w", s.name("notify-format"), err)
	}
	if format != "" && s.Notify == "" {
		return nil, settingErrorf("%s needs %s", s.name("notify-format"), s.name("notify"))
	}
	notifier, err := notify.New(s.Notify, format, log)
	if err != nil {
		return nil, settingErrorf("%s: %w", s.name("notify"), err)
	}
	return notifier, nil
}

// Start serves the panel, follows its tokens and sends notifications, until Close.
// /healthz fails once healthy has ended. Sections is that of panel.Options.
func (a *App) Start(healthy context.Context, sections func() string) {
	a.panel = PanelServer(healthy, a.Box, sections, a.gate, a.log)
	a.background.Go(func() { ServePanel(a.panel, a.listener, a.log) })

	running, stop := context.WithCancel(context.WithoutCancel(healthy))
	a.stop = stop
	a.background.Go(func() { a.notifier.Run(running, a.Box, a.store) })
	if a.tokens != nil {
		a.background.Go(func() { a.tokens.Watch(running, a.Box.NoteTokens) })
	}
}

// PanelURL returns where the panel listens.
func (a *App) PanelURL() string { return "http://" + a.listener.Addr().String() }

// Close stops the panel and the notifications, and then closes the Box, which they use.
func (a *App) Close() error {
	if a.panel != nil {
		_ = a.panel.Close() // it has nothing to lose
		a.stop()
		a.background.Wait()
	}
	_ = a.listener.Close() // it is closed already if it was served
	return a.Box.Close()
}
