package main

import (
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"provisioner/client"
	"provisioner/internal/panics"
	"provisioner/internal/progress"
)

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
