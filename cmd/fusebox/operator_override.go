package main

import (
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/cli/operator"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

func breakerCommand() *cobra.Command {
	o := &overrider{kind: fusebox.KindBreaker}
	cmd := o.command("Hold a guard's breaker open or closed",
		`  fusebox breaker open payment --for 30m --reason "the bank is double-charging"
  fusebox breaker close payment --for 5m --reason "false alarm"
  fusebox breaker open shop --key 10.0.0.7:8080 --reason "draining it"
  fusebox breaker auto payment`,
		o.hold("open", fusebox.Open, "Refuse every call"),
		o.hold("close", fusebox.Closed, "Let calls through, however many fail"))
	cmd.PersistentFlags().StringArrayVar(&o.keys, "key", nil, "only the breaker of this `KEY`, fingerprint or replica's address")
	return cmd
}

func switchCommand() *cobra.Command {
	o := &overrider{kind: fusebox.KindSwitch}
	return o.command("Hold a switch off or on",
		`  fusebox switch off reviews --for 2h --reason "the database is overloaded"
  fusebox switch on reviews --for 10m
  fusebox switch auto reviews`,
		o.hold("off", fusebox.Off, "Give up the feature, and those that follow it"),
		o.hold("on", fusebox.On, "Keep the feature, whatever its rules say"))
}

func faultCommand() *cobra.Command {
	o := &overrider{kind: fusebox.KindFault}
	var share string
	drill := func(cmd *cobra.Command, req adminapi.SetOverride) error {
		if _, err := units.ParseRatio(share); err != nil {
			return usagef("--share: %w", err)
		}
		req.Share = share
		return o.set(cmd, req)
	}
	cmd := o.command("Run a drill that fails or delays a guard's attempts",
		`  fusebox fault fail payment --share 25% --for 10m --reason "testing the fallback"
  fusebox fault delay search 2s --for 5m
  fusebox fault auto payment`,
		o.action("fail GUARD", "Fail attempts before they are sent", o.oneName, func(cmd *cobra.Command, args []string) error {
			return drill(cmd, adminapi.SetOverride{Name: args[0]})
		}),
		o.action("delay GUARD DELAY", "Start attempts late, by a delay such as 2s", nil, func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return usagef("give the guard's name and a delay, as in: %s search 2s", cmd.CommandPath())
			}
			delay := strings.Join(args[1:], " ")
			if _, err := units.ParseDuration(delay); err != nil {
				return usagef("%w", err)
			}
			return drill(cmd, adminapi.SetOverride{Name: args[0], Delay: delay})
		}))
	cmd.PersistentFlags().StringVar(&share, "share", "100%", "the `SHARE` of attempts that the drill hits")
	return cmd
}

// An overrider is the commands that override one kind of rule, and their flags.
type overrider struct {
	remote

	kind                     fusebox.Kind
	duration, reason, author string
	local                    bool
	keys                     []string
}

// command groups the actions, and adds the one that undoes them.
func (o *overrider) command(short, example string, actions ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(o.kind),
		Short: short,
		Long: short + `, against the rules and for a while.

An override survives reloads and restarts, reaches every instance on the same
Redis, and ends by itself. The command succeeds only once it is stored.`,
		Example: example,
		Args:    cobra.ArbitraryArgs,
		RunE:    wrongAction,
	}
	cmd.AddCommand(append(actions, &cobra.Command{
		Use:               "auto NAME",
		Short:             "End the override, so that the rules decide again",
		Args:              o.oneName,
		ValidArgsFunction: o.names(o.kind, true),
		RunE:              func(cmd *cobra.Command, args []string) error { return o.undo(cmd, args[0]) },
	})...)
	for _, action := range cmd.Commands() {
		action.Example = example
	}
	o.addFlags(cmd)
	flags := cmd.PersistentFlags()
	flags.StringVar(&o.duration, "for", "", "the override's `SPAN`, such as 30m or 2d (default an hour)")
	flags.StringVar(&o.reason, "reason", "", "`TEXT` for the journal: why")
	flags.StringVar(&o.author, "author", "", "`NAME` for the journal (default your user name)")
	flags.BoolVar(&o.local, "local", false, "change only the instance that responds, and store nothing: for when the store is unavailable")
	return cmd
}

func wrongAction(cmd *cobra.Command, args []string) error {
	var actions []string
	for _, action := range cmd.Commands() {
		actions = append(actions, action.Name())
	}
	usage := cmd.CommandPath() + " " + strings.Join(actions, "|") + " NAME"
	if len(args) == 0 {
		return usagef("say what to do: %s", usage)
	}
	return usagef("%q is not an action of %s%s", args[0], usage, problem.Suggest(args[0], slices.Values(actions)))
}

func (o *overrider) action(use, short string, args cobra.PositionalArgs, run func(*cobra.Command, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, ValidArgsFunction: o.names(o.kind, false), RunE: run}
}

func (o *overrider) hold(action string, state fusebox.State, short string) *cobra.Command {
	return o.action(action+" NAME", short, o.oneName, func(cmd *cobra.Command, args []string) error {
		return o.set(cmd, adminapi.SetOverride{Name: args[0], State: state})
	})
}

// target returns the panel's client and the key, which is empty only if --key was not given.
func (o *overrider) target() (client *operator.Client, key string, err error) {
	switch {
	case slices.Contains(o.keys, ""):
		return nil, "", usagef("--key is empty; leave it out to mean the whole %s", o.kind)
	case !utf8.ValidString(strings.Join(o.keys, " ")): // JSON would turn it into another key
		return nil, "", usagef("--key is not text in UTF-8; give such a key as its fingerprint")
	case len(o.keys) > 1 && o.kind != fusebox.KindLimit:
		return nil, "", usagef("give one --key at a time")
	case len(o.keys) > 1:
		key = admission.JoinKey(o.keys)
	case len(o.keys) == 1:
		key = o.keys[0]
	}
	client, err = o.client()
	return client, key, err
}

func (o *overrider) oneName(_ *cobra.Command, args []string) error {
	noun := health.About(fusebox.Override{Kind: o.kind})
	switch {
	case len(args) == 0:
		return usagef("name the %s; fusebox status lists them", noun)
	case len(args) > 1:
		return usagef("%q is one word too many: name one %s, give a duration with --for, and put a --reason in quotes", args[1], noun)
	}
	return nil
}

func (o *overrider) set(cmd *cobra.Command, req adminapi.SetOverride) error {
	if cmd.Flags().Changed("for") {
		if d, err := units.ParseDuration(o.duration); err != nil {
			return usagef("--for: %w", err)
		} else if d == 0 {
			return usagef("--for must be above zero; to end an override, run: %s auto NAME", cmd.Parent().CommandPath())
		}
	}
	client, key, err := o.target()
	if err != nil {
		return err
	}
	req.Kind, req.For, req.Author, req.Reason, req.Local = o.kind, o.duration, o.authorName(), o.reason, o.local
	req.Key = key
	replaced := client.InForce(cmd.Context(), req)
	held, err := client.Override(cmd.Context(), req)
	if err != nil {
		return err
	}
	return printResult(cmd, o.json, held, operator.OverrideText(held, time.Local, replaced...)+"To undo it: "+operator.CommandLine(o.undoWords(cmd, held))+"\n")
}

// undoWords repeats the flags that chose the instances, so that a pasted undo reaches the same ones.
func (o *overrider) undoWords(cmd *cobra.Command, held fusebox.Override) []string {
	words := append(strings.Fields(cmd.Parent().CommandPath()), "auto", held.Name)
	if held.Key != "" {
		words = append(words, "--key", held.Key)
	}
	if cmd.Flags().Changed("panel") && o.panel != os.Getenv("FUSEBOX_PANEL") {
		words = append(words, "--panel", o.panel)
	}
	if o.tokenFile != "" {
		words = append(words, "--token-file", o.tokenFile)
	}
	if o.local {
		words = append(words, "--local")
	}
	return words
}

func (o *overrider) undo(cmd *cobra.Command, name string) error {
	client, key, err := o.target()
	if err != nil {
		return err
	}
	req := adminapi.UndoOverride{Kind: o.kind, Name: name, Key: key, Author: o.authorName(), Reason: o.reason, Local: o.local}
	if err := client.Undo(cmd.Context(), req); err != nil {
		return err
	}
	if cmd.Flags().Changed("for") {
		cmd.PrintErrln("--for does not apply to auto: the override has ended for good.")
	}
	text := operator.UndoText(req)
	req.Key = "" // it may be a secret
	return printResult(cmd, o.json, req, text)
}

func (o *overrider) authorName() string {
	if o.author != "" {
		return o.author
	}
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return fmt.Sprint("uid ", os.Getuid()) // in a container, a user may have no name
}
