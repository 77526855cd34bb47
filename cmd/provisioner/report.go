package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kballard/go-shellquote"

	"provisioner/client"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
	"provisioner/stages"
)

// The exit codes are openshift-install's.
const (
	exitOK             = 0
	exitOther          = 1
	exitConfig         = 3
	exitInfrastructure = 4
	exitBootstrap      = 5
	exitInterrupted    = 8
)

func exitCode(ctx context.Context, err error) int {
	_, isConfig := errors.AsType[*client.ConfigError](err)
	switch stage := clientError(err).Stage; {
	case err == nil:
		return exitOK
	case errors.Is(context.Cause(ctx), errInterrupted):
		return exitInterrupted
	case errors.Is(err, stages.ErrLockLost): // which says nothing of the stage that it ended
		return exitOther
	case isConfig:
		return exitConfig
	case stage == stages.StageProvision:
		return exitInfrastructure
	case stage == stages.StageWait:
		return exitBootstrap
	}
	return exitOther
}

// clientError is empty for an error of our own, or none.
func clientError(err error) *client.Error {
	failure, _ := errors.AsType[*client.Error](err)
	return cmp.Or(failure, &client.Error{})
}

// envelope is the one line that every command ends with under --output json.
type envelope struct {
	Version  int          `json:"version"`
	Event    string       `json:"event"`
	Command  string       `json:"command,omitempty"`
	ExitCode int          `json:"exitCode"`
	Error    string       `json:"error,omitempty"`
	Stage    stages.Stage `json:"stage,omitempty"`
	Result   any          `json:"result,omitempty"`
}

func (s *session) report(failure error, code int) error {
	s.reporter.Close()
	final := envelope{Version: progress.JSONVersion, Event: "result", Command: s.command, ExitCode: code, Result: s.result}
	if failure != nil {
		final.Error, final.Stage = errorText(failure), clientError(failure).Stage
		if code == exitInterrupted {
			s.log.Debug(final.Error)
			// A collection outlives a signal, so its failure is not the signal's doing.
			final.Error = strings.TrimSpace("interrupted; run the same command again to go on\n" + clientError(failure).Unsaved)
		}
		s.log.Error(final.Error)
	}
	if s.json {
		return json.NewEncoder(s.stdout).Encode(final)
	}
	_, err := io.WriteString(s.stdout, progress.Printable(s.text.String()))
	return err
}

// errorText drops what looks like a secret, since errors of ours quote arguments.
func errorText(err error) string { return (*redact.Set)(nil).String(err.Error()) }

// asksForJSON reads arguments that the library could not. Like the library, it
// takes one dash or two, and the last value.
func asksForJSON(args []string) (asked bool) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if name != "--output" && name != "-output" {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		asked = value == "json"
	}
	return asked
}

// reportUsage reports an error from before any command ran.
func (p *program) reportUsage(err error) int {
	message := errorText(err)
	if asksForJSON(p.args) {
		_ = json.NewEncoder(p.stdout).Encode(envelope{Version: progress.JSONVersion, Event: "result", ExitCode: exitOther, Error: message})
	} else {
		fmt.Fprintln(p.stderr, "provisioner:", message)
	}
	return exitOther
}

// count is a number with its noun.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// nextAfterMending follows a failure. It repeats no flags, since one may hold a secret.
const nextAfterMending = "mend any cause named above, and run the same command again"

// hasOwnFlags reports whether flags were given that a suggested command would
// drop. --backend is not one: it is recorded, or else suggested.
func (s *session) hasOwnFlags() bool {
	return slices.ContainsFunc(s.cli.LocalFlagNames(), func(name string) bool { return name != "backend" && !isGlobalFlag(name) })
}

// suggest is a command to run next, on the cluster that this one was given.
func (s *session) suggest(words ...string) string {
	if s.target.InfraID != "" {
		words = append(words, "--infra-id", s.target.InfraID, "--"+s.placeFlag, s.target.Place.Name)
	} else if dir, given := global(s.cli, "dir"); given {
		words = append(words, "--dir", dir)
	}
	return shellquote.Join(words...)
}

// table aligns rows in columns.
func table(rows [][]string) string {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // a strings.Builder cannot fail
	return trailingSpaces.ReplaceAllString(aligned.String(), "")
}

var trailingSpaces = regexp.MustCompile(`(?m) +$`)

// printf and println add to the text of the result.
func (s *session) printf(format string, args ...any) { fmt.Fprintf(&s.text, format, args...) }

func (s *session) println(words ...any) { fmt.Fprintln(&s.text, words...) }

func (s *session) showTable(rows [][]string) { s.text.WriteString(table(rows)) }
