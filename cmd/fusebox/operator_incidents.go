package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox/internal/cli/operator"
	"github.com/fusebox/fusebox/internal/units"
)

func incidentsCommand() *cobra.Command {
	var (
		r     remote
		since string
	)
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List what went wrong, or show one incident in full",
		Long: `List what went wrong, newest first: when, for how long, and to how many calls.

With an ID, show that incident in full, as Markdown for a post-mortem.
The last 1,000 are kept, for 30 days. With Redis, they cover every instance.`,
		Example: `  fusebox incidents --since 24h
  fusebox incidents k3f9x2ab > post-mortem.md
  fusebox incidents --json | jq '.[] | {name, start, end, affected}'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := units.ParseDuration(since); since != "" && err != nil {
				return usagef("--since: %w", err)
			}
			if len(args) > 0 {
				return r.incidents(cmd, operator.IncidentQuery{ID: strings.TrimSpace(args[0])})
			}
			return r.incidents(cmd, operator.IncidentQuery{Since: since})
		},
	}
	r.addFlags(cmd)
	cmd.Flags().StringVar(&since, "since", "", "only those that were open within this `DURATION`, such as 24h or 7d")
	return cmd
}

func (r *remote) incidents(cmd *cobra.Command, q operator.IncidentQuery) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	found, err := client.Incidents(cmd.Context(), q)
	if err != nil {
		return err
	}
	found.Time = found.Time.Local()
	if r.json && found.StoreError != "" {
		cmd.PrintErrln("The store fails, so this is only what the instance knows:", operator.Plain(found.StoreError))
	}
	text := operator.IncidentsText(found)
	if q.ID != "" && len(found.Incidents) > 0 {
		text = operator.IncidentMarkdown(&found.Incidents[0], found.Time)
	}
	none := fmt.Sprintf("No incidents in the last %s.\n", operator.Plain(cmp.Or(q.Since, "30 days")))
	return printResult(cmd, r.json, found.Incidents, cmp.Or(text, none))
}
