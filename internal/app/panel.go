package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fuseprom"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/tokens"
	"github.com/fusebox/fusebox/panel"
)

// Token returns the panel's token: from the file, if one is named, else from FUSEBOX_TOKEN.
func (s Settings) Token() (string, error) {
	file := s.TokenFile
	if file == "" {
		return strings.TrimSpace(os.Getenv("FUSEBOX_TOKEN")), nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", s.name("token-file"), err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\uFEFF"))
	if token == "" || strings.ContainsAny(token, "\r\n\x00") {
		return "", fmt.Errorf("%s: %s must hold the token on one line of UTF-8 text", s.name("token-file"), file)
	}
	return token, nil
}

// Gate says who may use the panel. Without any token, that is whoever reaches it.
// It also returns the file of named tokens, or nil.
func (s Settings) Gate(log *slog.Logger) (adminapi.Gate, *tokens.File, error) {
	token, err := s.Token()
	gate := adminapi.Gate{Token: token, Authorized: token == "" && s.Tokens == ""}
	if err != nil || s.Tokens == "" {
		return gate, nil, err
	}
	named, err := tokens.Open(s.Tokens, log)
	if err != nil {
		return gate, nil, fmt.Errorf("%s: %w", s.name("tokens"), err)
	}
	gate.Identify = named.Identify
	return gate, named, nil
}

func panelOptions(gate adminapi.Gate, sections func() string) *panel.Options {
	opts := &panel.Options{Token: gate.Token, Authorized: gate.Authorized, Sections: sections}
	if gate.Identify != nil {
		opts.Identify = func(r *http.Request) (panel.Identity, bool) {
			id, ok := gate.Identify(r)
			return panel.Identity{Name: id.Name, Role: panel.Role(id.Role)}, ok
		}
	}
	return opts
}

// Listen opens the panel's address, which may be written as the URL that the other commands take.
func (s Settings) Listen(ctx context.Context, gate adminapi.Gate) (net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimSuffix(strings.TrimPrefix(s.Panel, "http://"), "/"))
	if err != nil {
		return nil, settingErrorf("%s: %w; write HOST:PORT, such as %s", s.name("panel"), err, DefaultPanel)
	}
	if gate.Authorized && !addr.IP.IsLoopback() {
		return nil, fmt.Errorf(
			"%s %s can be reached from other machines, so it needs a token: set FUSEBOX_TOKEN or %s, or %s",
			s.name("panel"), s.Panel, s.name("token-file"), s.name("tokens"))
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
	if err != nil {
		return nil, fmt.Errorf("%w; give the panel another address with %s", err, s.name("panel"))
	}
	return listener, nil
}

// PanelServer offers the dashboard, the admin API, /metrics and /healthz, which fails once serving has ended.
func PanelServer(
	serving context.Context, box *fusebox.Box, sections func() string, gate adminapi.Gate, log *slog.Logger,
) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		fuseprom.NewCollector(box),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)

	mux := http.NewServeMux()
	mux.Handle("/", panel.New(box, panelOptions(gate, sections)))
	mux.Handle("GET /metrics", gate.Protect(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if serving.Err() != nil {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // fails only if the client has gone
	})
	return &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// ServePanel only logs a failure: traffic goes on without the panel.
func ServePanel(server *http.Server, listener net.Listener, log *slog.Logger) {
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		log.Error("the panel has stopped", "error", err)
	}
}
