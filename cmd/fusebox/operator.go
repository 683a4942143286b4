package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/app"
	"github.com/fusebox/fusebox/internal/cli/operator"
)

func operatorCommands() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), whyCommand(), incidentsCommand(),
		breakerCommand(), switchCommand(), limitCommand(), usageCommand(), faultCommand(),
	}
}

// A remote holds the flags of every command that talks to a panel.
type remote struct {
	panel, tokenFile string
	json             bool
}

func (r *remote) addFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVar(&r.panel, "panel", "127.0.0.1:8081", "the panel's `ADDR`, or its URL")
	flags.StringVar(&r.tokenFile, "token-file", "", "a `FILE` with the panel's token, in place of FUSEBOX_TOKEN")
	flags.BoolVar(&r.json, "json", false, "print JSON")
}

func (r *remote) client() (*operator.Client, error) {
	token, err := app.Settings{TokenFile: r.tokenFile}.Token()
	if err != nil {
		return nil, err
	}
	client, err := operator.NewClient(r.panel, token)
	if err != nil {
		return nil, usagef("--panel: %w", err)
	}
	return client, nil
}

// names completes a command's first argument from the panel's status.
func (r *remote) names(kind fusebox.Kind, overridden bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 || flagsFromEnv(cmd.Flags()) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		client, err := r.client()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		status, _ := client.Status(ctx) // with no panel there is nothing to offer
		names := slices.DeleteFunc(operator.Names(status, kind, overridden), func(name string) bool { return !strings.HasPrefix(name, typed) })
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func statusCommand() *cobra.Command {
	var (
		r   remote
		all bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is in trouble, since when, why, and what happens next",
		Long: `Show what is in trouble, since when, why, and what happens next.

With Redis, that covers every instance. The figures below it, and the JSON,
are those of the instance that responds. It exits 0 whatever it finds.`,
		Example: `  fusebox status
  fusebox status --panel 10.0.0.7:8081 --token-file /etc/fusebox/token
  fusebox status --json | jq '.guards[] | select(.breaker.state == "open").name'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return r.status(cmd, all) },
	}
	r.addFlags(cmd)
	cmd.Flags().BoolVar(&all, "all", false, fmt.Sprintf("list all trouble, and every guard, limit and switch, not only %d of each", operator.BriefRows))
	return cmd
}

func (r *remote) status(cmd *cobra.Command, all bool) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	if r.json {
		status, err := client.Status(cmd.Context())
		if err != nil {
			return err
		}
		return operator.WriteJSON(cmd.OutOrStdout(), status)
	}
	q := adminapi.HealthQuery{Conditions: operator.BriefTroubles, Rules: operator.BriefRows}
	if all {
		q.Conditions, q.Rules = math.MaxInt32, math.MaxInt32
	}
	health, err := client.Health(cmd.Context(), q)
	if err != nil {
		return err
	}
	health.Status.Time = health.Status.Time.Local()
	return printText(cmd, operator.StatusText(health))
}

func whyCommand() *cobra.Command {
	var (
		r      remote
		all    bool
		last   int
		search string
	)
	cmd := &cobra.Command{
		Use:   "why NAME",
		Short: "Show the journal of one guard, limit or switch",
		Long:  "Show how a guard, limit or switch stands now, its rules in plain words, and its journal, newest first.",
		Example: `  fusebox why payment
  fusebox why reviews -n 100 --json
  fusebox why --all
  fusebox why --search "ann bank"`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: r.names("", false),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.Join(args, "")
			switch {
			case name == "" && !all && search == "":
				return usagef("name a guard, limit or switch, or give --all for the whole journal")
			case last < 1 || last > adminapi.MaxEvents:
				return usagef("--last must be from 1 to %d", adminapi.MaxEvents)
			}
			return r.why(cmd, name, search, last)
		},
	}
	r.addFlags(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "in place of NAME: the whole journal, with reloads and store outages")
	cmd.Flags().StringVar(&search, "search", "", "only entries with all these `WORDS`, in their cause, key, author or reason")
	cmd.Flags().IntVarP(&last, "last", "n", 20, "show the last `N` entries")
	return cmd
}

func (r *remote) why(cmd *cobra.Command, name, search string, last int) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	journal, err := client.Journal(cmd.Context(), name, search, last)
	if err != nil {
		return err
	}
	if r.json {
		return operator.WriteJSON(cmd.OutOrStdout(), journal)
	}
	q := adminapi.HealthQuery{Conditions: 1}
	var rules adminapi.Rules
	if name != "" {
		q = adminapi.HealthQuery{Name: name, Conditions: math.MaxInt32, Rules: math.MaxInt32}
		if rules, err = client.Rules(cmd.Context(), name); err != nil {
			return err
		}
	}
	health, err := client.Health(cmd.Context(), q)
	if err != nil {
		return err
	}
	health.Status.Time = health.Status.Time.Local()
	var incidents adminapi.Incidents
	if name != "" {
		incidents, err = client.Incidents(cmd.Context(), operator.IncidentQuery{Name: name, N: operator.BriefIncidents})
		if err != nil {
			return err
		}
	}
	return printText(cmd, operator.WhyText(name, search, health, rules, incidents, journal))
}

func printResult[T any](cmd *cobra.Command, asJSON bool, value T, text string) error {
	if asJSON {
		return operator.WriteJSON(cmd.OutOrStdout(), value)
	}
	return printText(cmd, text)
}

func printText(cmd *cobra.Command, text string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}
