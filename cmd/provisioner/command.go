package main

import (
	"context"
	"fmt"
	"io"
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
	argument string
	flags    []cli.Flag
	// backend, if set, is filled from the flags of the backends, which the command then takes.
	backend     *client.BackendOptions
	subcommands []command
	hidden      bool
	// safeWithoutResult says that a failure with no result has left the cloud as it was.
	safeWithoutResult bool
	// run may return a result beside an error: both are reported.
	run func(ctx context.Context, s *session) (*result, error)
}

// result is what a command puts on stdout: its value as JSON, or else text.
type result struct {
	value     any
	writeText func(io.Writer)
}

// show makes a result of a value that may be nil.
func show[V any](value *V, writeText func(io.Writer, *V)) *result {
	if value == nil {
		return nil
	}
	return &result{value, func(w io.Writer) { writeText(w, value) }}
}

func (c command) allFlags() []cli.Flag {
	if c.backend == nil {
		return slices.Concat(c.flags, globalFlags())
	}
	return slices.Concat(c.flags, backendFlags(c.backend), globalFlags())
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
