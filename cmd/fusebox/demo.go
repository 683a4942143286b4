package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/app"
	"github.com/fusebox/fusebox/internal/cli/demo"
)

func demoCommand() *cobra.Command {
	var (
		stay    bool
		address string
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Put a shop under fire, without and with Fusebox, and show its live dashboard",
		Long: `Start a small shop on loopback and put it under fire, without and with Fusebox.
First a dependency hangs; then comes three times the load that the shop can serve.
It takes under a minute, and needs nothing else installed.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := runDemo(cmd.Context(), cmd.OutOrStdout(), address, stay)
			if errors.Is(err, context.Canceled) { // Ctrl-C is how a demo is meant to end early
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&stay, "stay", false, "afterwards, keep the shop and its faults running until Ctrl-C")
	cmd.Flags().StringVar(&address, "panel", "", "the dashboard's `ADDR` (default 127.0.0.1:8081, or a free port if that is taken)")
	return cmd
}

func runDemo(ctx context.Context, out io.Writer, address string, stay bool) (err error) {
	gate, _, err := app.Settings{}.Gate(slog.Default())
	if err != nil {
		return err
	}
	listener, err := listenDashboard(ctx, address, app.DefaultPanel, gate)
	if err != nil {
		return err
	}
	d, err := demo.New(out, wantsColour(out))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	panel := app.PanelServer(ctx, d.Box, nil, gate, slog.Default())
	go app.ServePanel(panel, listener, slog.Default())
	defer func() { err = errors.Join(err, panel.Close(), d.Box.Close()) }()

	dashboard := "http://" + listener.Addr().String()
	if err := d.Run(ctx, dashboard); err != nil || !stay {
		return err
	}
	return d.Stay(ctx, dashboard)
}

// listenDashboard listens where the user chose or, given no choice, at usual or else on a free port.
func listenDashboard(ctx context.Context, chosen, usual string, gate adminapi.Gate) (net.Listener, error) {
	if chosen != "" {
		return app.Settings{Panel: chosen}.Listen(ctx, gate)
	}
	if listener, err := (app.Settings{Panel: usual}).Listen(ctx, gate); err == nil {
		return listener, nil
	}
	return app.Settings{Panel: "127.0.0.1:0"}.Listen(ctx, gate)
}

func wantsColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "" || os.Getenv("TERM") == "dumb" {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
