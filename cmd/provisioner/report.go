package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"provisioner/internal/progress"
	"provisioner/internal/redact"
	"provisioner/stages"
)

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

func (s *session) report(outcome *result, failure error, code int) error {
	s.reporter.Close()
	final := envelope{Version: progress.JSONVersion, Event: "result", Command: s.command, ExitCode: code}
	if failure != nil {
		final.Error, final.Stage = errorText(failure), clientError(failure).Stage
		if code == exitInterrupted {
			s.log.Debug(final.Error)
			// A collection outlives a signal, so its failure is not the signal's doing.
			final.Error = strings.TrimSpace("interrupted; run the same command again to go on\n" + clientError(failure).Unsaved)
		}
		s.log.Error(final.Error)
	}
	var text strings.Builder
	if outcome != nil {
		final.Result = outcome.value
		outcome.writeText(&text)
	}
	if s.json {
		return json.NewEncoder(s.stdout).Encode(final)
	}
	_, err := io.WriteString(s.stdout, progress.Printable(text.String()))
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
