// Command fusebox protects services in any language with the rules of one file:
// as a proxy, a dashboard, and the commands that an operator needs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // schedules work on machines without a zone database

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fusebox/fusebox/internal/app"
)

// version is set by the linker in release builds.
var version string

// A usageError means that the command line was wrong, rather than the command failing.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	started := false
	root := &cobra.Command{
		Use:           "fusebox",
		Short:         "Keep a service standing when its dependencies fail or its traffic surges",
		Long:          "Fusebox keeps a service standing when its dependencies fail or its traffic surges.\n\nEach flag has a variable: --access-log is FUSEBOX_ACCESS_LOG.",
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(flagsFromEnv(cmd.Flags()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			started = err == nil
			return err
		},
	}
	root.AddCommand(commands()...)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	_, usage := errors.AsType[usageError](err)
	_, setting := errors.AsType[app.SettingError](err)
	if usage || setting || !started {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

func commands() []*cobra.Command {
	all := []*cobra.Command{demoCommand(), initCommand(), serveCommand(), checkCommand(), importCommand(), replayCommand(), tokenCommand()}
	return append(all, operatorCommands()...)
}

// flagsFromEnv fills the flags that were not given from their FUSEBOX_ variables.
func flagsFromEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := app.Variable(f.Name)
		if value := os.Getenv(name); value != "" && !f.Changed {
			if bad := flags.Set(f.Name, value); bad != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, bad))
			}
		}
	})
	return err
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
