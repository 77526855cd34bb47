package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"provisioner/client"
	"provisioner/internal/panics"
	"provisioner/internal/progress"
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
	wanted := lo.Ternary(cmd.argument == "", 0, 1)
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
			// The library marks a flag itself as set only when a variable did it.
			fromEnvironment := func(f cli.Flag) bool { return f.Names()[0] == name && f.IsSet() }
			if !isGlobalFlag(name) && !slices.ContainsFunc(parent.Command.Flags, fromEnvironment) {
				return usageError(c, "--%s is not taken before %q", name, cmd.name)
			}
		}
	}
	return nil
}

// session is what a command works with.
type session struct {
	streams
	// cli holds the command's flags and argument.
	cli     *cli.Context
	command string
	dir     string
	json    bool
	// target is the cluster that the flags name, and placeFlag the one that gave its place.
	target    client.Target
	placeFlag string

	client   *client.Client
	log      *slog.Logger
	reporter *progress.Reporter

	// A command puts its result on stdout as JSON, or else its text. The failure
	// is the error that came with the result.
	result  any
	text    strings.Builder
	failure error
}

func (p *program) execute(c *cli.Context, cmd command, fullName string) error {
	if err := checkUsage(c, cmd); err != nil {
		return err
	}
	s, err := p.newSession(c, fullName)
	if err != nil {
		return err
	}
	defer s.reporter.Close()
	ctx, stop := cancelOnSignal(c.Context, s.log)
	defer stop()

	returned := false // after a panic, nothing is known
	err = panics.Catch(func() (err error) {
		if err = s.readFlags(cmd); err == nil {
			err = cmd.run(ctx, s)
		}
		returned = !clientError(err).Panicked
		return err
	})
	p.exitCode = exitCode(ctx, err)
	if reportErr := s.report(err, p.exitCode); reportErr != nil && p.exitCode == exitOK {
		return fmt.Errorf("write the result: %w", reportErr)
	}
	endedEarly := returned && err != nil && s.result == nil
	if endedEarly && cmd.safeWithoutResult && !s.json {
		s.log.Info("this run changed nothing in the cloud")
	}
	return nil
}

func (p *program) newSession(c *cli.Context, command string) (*session, error) {
	s := &session{streams: p.streams, cli: c, command: command}
	options := progress.Options{Out: s.stderr}

	level, _ := global(c, "log-level")
	if options.Level.UnmarshalText([]byte(level)) != nil {
		return nil, usageError(c, "--log-level is %q, not debug, info, warn or error", level)
	}
	switch output, _ := global(c, "output"); {
	case output == "json":
		s.json, options.Style = true, progress.JSON
	case output != "text":
		return nil, usageError(c, "--output is %q, not text or json", output)
	case isTerminal(s.stderr) && os.Getenv("TERM") != "dumb":
		options.Style, options.Color = progress.Live, os.Getenv("NO_COLOR") == ""
		options.Size = func() (int, int) { return terminalSize(s.stderr.(*os.File)) }
	}
	// An unset variable in a script must not turn into the current directory.
	if s.dir, _ = global(c, "dir"); s.dir == "" {
		return nil, usageError(c, "--dir is empty")
	}
	s.reporter = progress.NewReporter(options)
	s.log = progress.NewLogger(nil, s.reporter.Report)
	s.client = &client.Client{Events: s.reporter.Report, Version: currentVersion()}
	s.client.Executable, _ = os.Executable() // without it, the client looks on PATH
	return s, nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// terminalSize is that of a classic terminal wherever none can be read.
func terminalSize(file *os.File) (columns, rows int) {
	if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
		return columns, rows
	}
	return 80, 24
}
