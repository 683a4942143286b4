package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/app"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

const ballast = 32 << 20

// serveFlags holds the flags of serve.
type serveFlags struct {
	app.Settings
	accessLog string
	drain     time.Duration

	log *slog.Logger
}

func serveCommand() *cobra.Command {
	var s serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy, the decision service or both, and the dashboard",
		Long: `Run the proxy and the decision service that the rules file describes, and
follow edits to the file.
The panel offers the dashboard, the admin API, /metrics and /healthz.`,
		Example: `  fusebox serve
  fusebox serve -f shop.yaml --redis redis://127.0.0.1:6379 --access-log access.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signal.Ignore(syscall.SIGPIPE) // traffic goes on when the reader of a log does not
			stderr := newQueuedWriter(cmd.ErrOrStderr())
			defer stderr.close()
			s.log = slog.New(slog.NewTextHandler(stderr, nil))
			// A proxy keeps so little that the collector would run every few hundred requests.
			// This is never touched, so it takes no memory itself, but it spaces the runs out.
			defer runtime.KeepAlive(make([]byte, ballast))
			return s.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&s.Files, "file", "f", []string{app.DefaultFile}, "the rules `FILE`, or a folder of them; repeat it for more")
	flags.StringVar(&s.Panel, "panel", app.DefaultPanel, "the panel's `ADDR`; any but loopback needs a token")
	flags.StringVar(&s.TokenFile, "token-file", "", "a `FILE` with the panel's token, in place of FUSEBOX_TOKEN")
	flags.StringVar(&s.Tokens, "tokens", "", "a `FILE` of named tokens with roles, as 'fusebox token' writes it")
	flags.StringVar(&s.State, "state", "", "the `DIR` for counts, overrides and the journal (default: one for this rules file, in the user's state folder)")
	flags.StringVar(&s.Redis, "redis", "", "the `URL` of a Redis for fleet limits, overrides and the journal")
	flags.StringVar(&s.Namespace, "namespace", "", "a `NAME` that keeps this service apart from others on the same Redis")
	flags.StringVar(&s.Instance, "instance", "", "this instance's `NAME` in the journal and the fleet")
	flags.StringVar(&s.accessLog, "access-log", "", "append a JSON line for each request and decision to this `FILE`; - is standard output")
	flags.StringVar(&s.Notify, "notify", "", "POST a message to this `URL` when trouble begins or ends, and for overrides and reloads")
	flags.StringVar(&s.NotifyFormat, "notify-format", "",
		"the messages' `FORMAT`: json, slack, discord, teams or google-chat (default: from the URL's host)")
	flags.DurationVar(&s.drain, "drain", 0, "on SIGTERM, fail /healthz at once but go on accepting requests for this `DURATION`")
	return cmd
}

func (s *serveFlags) run(ctx context.Context) (err error) {
	if s.drain < 0 {
		return usagef("--drain cannot be negative")
	}
	file, err := config.Load(s.Files...)
	if err == nil {
		err = s.needRoutes(file)
	}
	if err != nil {
		return err
	}
	opts := proxy.Options{Logger: s.log}
	if s.accessLog != "" {
		if opts.AccessLog, err = accesslog.Open(s.accessLog, s.log); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, opts.AccessLog.Close()) }()
	}
	host, err := app.Open(ctx, s.Settings, file.Rules, fusebox.Options{Logger: s.log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Close()) }()
	running, err := openServices(ctx, host.Box, file, opts)
	if err != nil {
		return file.Locate(err)
	}

	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	s.watchRules(ctx, &background, host.Box, running)
	host.Start(ctx, running.sections)

	more := []slog.Attr{slog.String("panel", host.PanelURL()), slog.String("rules", s.rulesName())}
	s.log.LogAttrs(ctx, slog.LevelInfo, "serving", append(running.addresses, more...)...)
	serving, stopServing := s.afterDrain(ctx)
	defer stopServing()
	return running.serve(ctx, serving)
}

// afterDrain returns a context that ends once ctx has, and load balancers have had time to notice.
func (s *serveFlags) afterDrain(ctx context.Context) (context.Context, context.CancelFunc) {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() {
		if s.drain > 0 {
			s.log.Info("draining: /healthz fails, and requests are still accepted", "for", s.drain)
		}
		time.AfterFunc(s.drain, stop)
	})
	return serving, func() {
		unwatch()
		stop()
	}
}

func (s *serveFlags) rulesName() string { return strings.Join(s.Files, ", ") }

func (s *serveFlags) needRoutes(file config.File) error {
	if !hasProxy(file) && file.Decide == nil {
		return fmt.Errorf("%s: there is nothing to serve: it needs a proxy section with routes, as 'fusebox init' writes, or a decide section", s.rulesName())
	}
	return nil
}

// watchRules applies the rules file whenever it is saved, and on SIGHUP.
func (s *serveFlags) watchRules(ctx context.Context, background *sync.WaitGroup, box *fusebox.Box, running *services) {
	apply := func(file config.File) error {
		if err := s.needRoutes(file); err != nil {
			return err
		}
		return file.Locate(running.reload(file))
	}
	hangUp := make(chan os.Signal, 1)
	signal.Notify(hangUp, syscall.SIGHUP)
	background.Go(func() {
		for ctx.Err() == nil {
			// A watch starts by applying the file as it stands.
			watching, restart := context.WithCancel(ctx)
			background.Go(func() {
				defer restart()
				select {
				case <-hangUp:
				case <-watching.Done():
				}
			})
			config.Watch(watching, s.Files, apply, box.RefuseReload)
		}
	})
}
