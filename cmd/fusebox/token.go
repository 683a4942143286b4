package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox/internal/tokens"
)

func tokenCommand() *cobra.Command {
	var role, path string
	cmd := &cobra.Command{
		Use:   "token NAME --role ROLE",
		Short: "Make a named token for the dashboard, the commands or Prometheus",
		Long: `Make a named token, and print it. It cannot be shown again.

A viewer reads, metrics included. Support also resets and overrides one key of a
limit. An operator does everything. The journal records the name.

Its hash goes into the file that 'fusebox serve --tokens' follows. To revoke a
token, delete its line there.`,
		Example: `  fusebox token ann --role operator --tokens tokens.yaml
  fusebox token prometheus --role viewer --tokens tokens.yaml > fusebox-token`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			token, entry, err := tokens.New(args[0], role)
			if err != nil {
				return usageError{err}
			}
			note := "Add this line to the file that 'fusebox serve --tokens' follows:\n" + entry.Line()
			if path != "" {
				if err := tokens.Add(path, entry); err != nil {
					return err
				}
				note = fmt.Sprintf("Added %s to %s, as %s.\n", entry.Name, path, entry.Role)
			}
			cmd.PrintErr(note)
			_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			return err
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "the `ROLE`: viewer, support or operator (required)")
	cmd.Flags().StringVar(&path, "tokens", "", "add it to this `FILE`, in place of printing its line")
	return cmd
}
