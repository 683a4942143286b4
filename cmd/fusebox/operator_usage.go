package main

import (
	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/cli/operator"
)

func usageCommand() *cobra.Command {
	var (
		r      remote
		period string
		csv    bool
	)
	cmd := &cobra.Command{
		Use:   "usage LIMIT",
		Short: "List what each key has spent in a day or a month",
		Long: `List what each key has spent in a day or a month, most first, with its tier.

It is for a fixed window of a day or a month. Besides the present period,
13 months or 35 days are kept.`,
		Example: `  fusebox usage plan
  fusebox usage plan --period previous --csv > usage.csv
  fusebox usage plan --period 2027-01 --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: r.names(fusebox.KindLimit, false),
		RunE: func(cmd *cobra.Command, args []string) error {
			format := operator.UsageAsTable
			switch {
			case len(args) == 0:
				return usagef("give the limit's name, as in: %s plan", cmd.CommandPath())
			case csv && r.json:
				return usagef("give --csv or --json, not both")
			case csv:
				format = operator.UsageAsCSV
			case r.json:
				format = operator.UsageAsJSON
			}
			client, err := r.client()
			if err != nil {
				return err
			}
			return client.WriteUsage(cmd.Context(), cmd.OutOrStdout(), args[0], period, format)
		},
	}
	r.addFlags(cmd)
	cmd.Flags().StringVar(&period, "period", "current",
		"the `PERIOD`: current, previous, a month such as 2027-01, or a day")
	cmd.Flags().BoolVar(&csv, "csv", false, "print CSV, for a spreadsheet")
	return cmd
}
