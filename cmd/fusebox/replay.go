package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/replay"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/units"
)

func replayCommand() *cobra.Command {
	var (
		options                  replay.Options
		against, reorder, format string
		asJSON                   bool
	)
	cmd := &cobra.Command{
		Use:   "replay FILE|FOLDER LOG...",
		Short: "Show whom these rules would have refused, from access logs",
		Long: `Replay runs past traffic through a rules file, in the log's own time.

It reads the common and combined formats of Apache and nginx, the JSON lines of
Fusebox, Caddy and Traefik, and the default logs of Envoy, Istio, HAProxy and
AWS ALB. For any other format, give its nginx log_format with --log-format.

Logs may be in gzip, and several are merged by time. "-", or no LOG at all, is
standard input.`,
		Example: "  fusebox replay fusebox.yaml access.log access.log.1.gz\n  fusebox replay new.yaml access.log --against fusebox.yaml\n" +
			`  fusebox replay fusebox.yaml api.log --log-format '$remote_addr [$time_local] "$request" $status "$http_x_api_key"'`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Reorder, err = units.ParseDuration(reorder); err != nil {
				return usagef("--reorder: %w", err)
			}
			if cmd.Flags().Changed("log-format") {
				if options.Format, err = accesslog.ParseLogFormat(format); err != nil {
					return usagef("--log-format: %w", err)
				}
			}
			if info, err := os.Stdin.Stat(); len(args) == 1 && (err != nil || info.Mode()&fs.ModeCharDevice != 0) {
				return usagef("name a log after the rules file, or pipe one in")
			}
			file, err := config.Load(args[0])
			if err != nil {
				return err
			}
			if against != "" {
				old, err := config.Load(against)
				if err != nil {
					return err
				}
				options.Against = &old
			}
			report, err := replayLogs(cmd, file, args[1:], options)
			if err != nil {
				return err
			}
			return printResult(cmd, asJSON, report, report.Text())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "write the report as JSON")
	flags.StringVar(&against, "against", "", "also show who is newly refused, compared with the rules in `OLD`")
	flags.StringVar(&options.Guard, "guard", "", "send every request through the guard `NAME`, in place of the routes")
	flags.StringVar(&options.Host, "host", "", "the `HOST` of requests whose line names none")
	flags.StringVar(&format, "log-format", "", "read the logs by `FORMAT`, an nginx log_format string")
	flags.StringVar(&reorder, "reorder", units.FormatDuration(replay.DefaultReorder), "put lines in order within this `SPAN`")
	return cmd
}

func replayLogs(cmd *cobra.Command, file config.File, names []string, options replay.Options) (*replay.Report, error) {
	if len(names) == 0 {
		names = []string{"-"}
	}
	var logs []replay.Log
	var opened []fs.FileInfo
	for _, name := range names {
		in, info, err := openLog(name)
		if err != nil {
			return nil, err
		}
		defer in.Close()
		if slices.ContainsFunc(opened, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			return nil, usagef("%s is given twice, which would count its requests twice", name)
		}
		if name == "-" {
			name = "standard input"
		}
		logs, opened = append(logs, replay.Log{Name: name, Reader: in}), append(opened, info)
	}
	options.Progress = replayProgress(cmd.ErrOrStderr())

	// A read from a pipe cannot be interrupted, so a signal does not wait for it.
	var report *replay.Report
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = replay.Run(cmd.Context(), file, logs, options)
		done <- err
	}()
	select {
	case err := <-done:
		return report, err
	case <-cmd.Context().Done():
		return nil, context.Cause(cmd.Context())
	}
}

func openLog(name string) (in *os.File, info fs.FileInfo, err error) {
	in = os.Stdin
	if name != "-" {
		in, err = os.Open(name)
	}
	if err == nil {
		info, err = in.Stat()
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%s: cannot read the log: %w", name, cause.Err)
	}
	return in, info, err
}

// replayProgress writes a line every few seconds, so a short replay writes none.
func replayProgress(out io.Writer) func(int64, time.Time) {
	const every = 2 * time.Second
	last := time.Now()
	return func(requests int64, at time.Time) {
		if time.Since(last) >= every {
			last = time.Now()
			fmt.Fprintf(out, "replayed %d requests, up to %s\n", requests, at.Format(time.DateTime))
		}
	}
}
