package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/client"
)

// command is one verb. The global flags and the argument checks are added to it.
type command struct {
	name, usage string
	// description and examples appear in the command's own help.
	description string
	examples    []string
	// argument names the one argument that the command needs, if any.
	argument    string
	flags       []cli.Flag
	subcommands []command
	hidden      bool
	// safeWithoutResult says that a failure with no result has left the cloud as it was.
	safeWithoutResult bool

	// Those of these that are set are filled from their flags, which the command then takes.
	dir     *string
	target  *client.Target
	backend *client.BackendOptions
	// prepare, if set, checks or completes the options.
	prepare func(*session) error
	run     action
}

// action may leave a result in the session beside its error: both are reported.
type action func(context.Context, *session) error

// calling is the action that calls a method of the client, and shows its result, if any.
func calling[O, R any](method func(*client.Client, context.Context, O) (*R, error), options *O, show func(*session, *R)) action {
	return func(ctx context.Context, s *session) error {
		r, err := method(s.client, ctx, *options)
		if r != nil {
			s.result, s.failure = r, err
			show(s, r)
		}
		return err
	}
}

func (c command) allFlags() []cli.Flag {
	flags := slices.Clone(c.flags)
	if c.target != nil {
		flags = append(flags, stringFlag("infra-id", nil, "the cluster's `ID`, in place of a directory"))
		flags = append(flags, placeFlags()...)
	}
	if c.backend != nil {
		flags = append(flags, backendFlags(c.backend)...)
	}
	return append(flags, globalFlags()...)
}

// program is one invocation.
type program struct {
	streams
	args     []string
	exitCode int
}

func globalFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "dir", Value: ".", Usage: "the asset `DIRECTORY`", TakesFile: true},
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "`LEVEL`: debug, info, warn or error"},
		&cli.StringFlag{Name: "output", Value: "text", Usage: "`FORMAT`: text or json"},
	}
}

func isGlobalFlag(name string) bool {
	return slices.ContainsFunc(globalFlags(), func(f cli.Flag) bool { return f.Names()[0] == name })
}

// global returns a global flag's value from wherever it was given last.
func global(c *cli.Context, name string) (value string, given bool) {
	for _, level := range c.Lineage() {
		if level.Command != nil && slices.Contains(level.LocalFlagNames(), name) {
			return level.String(name), true
		}
	}
	return c.String(name), false
}

func (p *program) build(commands []command, prefix string) []*cli.Command {
	var built []*cli.Command
	for _, c := range commands {
		fullName := prefix + c.name
		action := p.requireSubcommand
		if c.run != nil {
			action = func(context *cli.Context) error { return p.execute(context, c, fullName) }
		}
		built = append(built, &cli.Command{
			Name: c.name, Usage: c.usage, CustomHelpTemplate: c.helpTemplate(fullName), Hidden: c.hidden,
			Flags:           c.allFlags(),
			Subcommands:     p.build(c.subcommands, fullName+" "),
			Action:          action,
			OnUsageError:    onUsageError,
			HideHelpCommand: true,
		})
	}
	return built
}

func onUsageError(c *cli.Context, err error, _ bool) error { return usageError(c, "%w", err) }

func usageError(c *cli.Context, format string, args ...any) error {
	return fmt.Errorf("%w; see `%s --help`", fmt.Errorf(format, args...), c.Command.HelpName)
}

func (p *program) requireSubcommand(c *cli.Context) error {
	if c.Args().Present() {
		return usageError(c, "unknown command %q", c.Args().First())
	}
	if c.Command.Name == c.App.Name {
		return cli.ShowAppHelp(c)
	}
	return usageError(c, "%s needs a subcommand", c.Command.Name)
}

// checkUsage refuses what the library would silently ignore.
func checkUsage(c *cli.Context, cmd command) error {
	wanted := 0
	if cmd.argument != "" {
		wanted = 1
	}
	if c.NArg() > wanted {
		return usageError(c, "unexpected argument %q", c.Args().Get(wanted))
	}
	if c.NArg() < wanted {
		return usageError(c, "%s is missing", cmd.argument)
	}
	// `destroy --dry-run bootstrap` must not go on to delete.
	for _, parent := range c.Lineage()[1:] {
		if parent.Command == nil {
			continue
		}
		for _, name := range parent.LocalFlagNames() {
			if !isGlobalFlag(name) && !fromEnvironment(parent, name) {
				return usageError(c, "--%s is not taken before %q", name, cmd.name)
			}
		}
	}
	return nil
}

func fromEnvironment(c *cli.Context, name string) bool {
	// The library marks a flag itself as set only when a variable did it.
	return slices.ContainsFunc(c.Command.Flags, func(f cli.Flag) bool { return f.Names()[0] == name && f.IsSet() })
}
