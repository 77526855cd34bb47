package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"provisioner/internal/panics"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
	"provisioner/internal/workdir"
)

// session is what a command works with.
type session struct {
	streams
	// cli holds the command's flags and argument.
	cli     *cli.Context
	command string
	// dir is the asset directory, as an absolute path.
	dir  string
	json bool

	log      *slog.Logger
	secrets  *redact.Set
	reporter *progress.Reporter
	closers  []io.Closer
}

func (p *program) execute(c *cli.Context, cmd command, fullName string) error {
	if err := checkUsage(c, cmd); err != nil {
		return err
	}
	s, err := p.newSession(c, fullName)
	if err != nil {
		return err
	}
	defer s.close()
	ctx, stop := cancelOnSignal(c.Context, s.log)
	defer stop()

	var outcome result
	returned := false // after a panic, nothing is known
	err = panics.Catch(func() (err error) {
		outcome, err = cmd.run(ctx, s)
		returned = true
		return err
	})
	p.exitCode = exitCode(ctx, err)
	if reportErr := s.report(outcome, err, p.exitCode); reportErr != nil && p.exitCode == exitOK {
		return fmt.Errorf("write the result: %w", reportErr)
	}
	endedEarly := returned && err != nil && outcome == nil
	if endedEarly && cmd.safeWithoutResult && !s.json {
		s.log.Info("this run changed nothing in the cloud")
	}
	return nil
}

func (p *program) newSession(c *cli.Context, command string) (*session, error) {
	s := &session{streams: p.streams, cli: c, command: command, secrets: &redact.Set{}}
	options := progress.Options{Out: s.stderr, Secrets: s.secrets}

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
		options.Size = func() (int, int) { return terminalSize(s.stderr) }
	}
	// An unset variable in a script must not turn into the current directory.
	dir, _ := global(c, "dir")
	if dir == "" {
		return nil, usageError(c, "--dir is empty")
	}
	var err error
	if s.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	s.reporter = progress.NewReporter(options)
	s.log = s.reporter.Logger()
	return s, nil
}

// keepLog copies all later progress to the log in the session's directory.
func (s *session) keepLog() error {
	const unwritable = "open the log: %w; the directory must be writable, since the run's records are kept in it"
	if err := workdir.Create(s.dir); err != nil {
		return fmt.Errorf(unwritable, err)
	}
	file, err := os.OpenFile(workdir.Path(s.dir, workdir.Log), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf(unwritable, err)
	}
	s.closers = append(s.closers, file)
	s.reporter.CopyTo(file)
	s.log.Debug("provisioner " + s.command + ", version " + currentVersion())
	return nil
}

func (s *session) close() {
	s.reporter.Close()
	for _, closer := range slices.Backward(s.closers) {
		_ = closer.Close() // the result is out, and nothing here holds unsaved state
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// terminalSize is that of a classic terminal wherever none can be read.
func terminalSize(stream any) (columns, rows int) {
	if file, ok := stream.(*os.File); ok {
		if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			return columns, rows
		}
	}
	return 80, 24
}
