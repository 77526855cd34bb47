package main

import (
	"bytes"
	"encoding/json"
	"errors"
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

func (s *session) report(outcome result, failure error, code int) error {
	s.reporter.Close()
	final := envelope{Version: progress.JSONVersion, Event: "result", Command: s.command, ExitCode: code}
	if failure != nil {
		final.Error = s.secrets.String(failure.Error())
		if stage, ok := errors.AsType[*stages.Error](failure); ok {
			final.Stage = stage.Stage
		}
		if code == exitInterrupted {
			s.log.Debug(final.Error)
			final.Error = "interrupted; run the same command again to go on"
			if unsaved := failedCollection(failure); unsaved != nil {
				final.Error += "\n" + s.secrets.String(unsaved.Error())
			}
		}
		s.log.Error(final.Error)
	}
	if s.json {
		var err error
		if final.Result, err = redactValue(outcome, s.secrets); err != nil {
			return err
		}
		return json.NewEncoder(s.stdout).Encode(final)
	}
	if outcome == nil {
		return nil
	}
	var text strings.Builder
	outcome.writeText(&text)
	_, err := io.WriteString(s.stdout, progress.Printable(s.secrets.String(text.String())))
	return err
}

// failedCollection finds the one failure that a signal cannot have caused,
// since a collection outlives it.
func failedCollection(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			if found := failedCollection(part); found != nil {
				return found
			}
		}
	}
	if failure, ok := errors.AsType[*stages.Error](err); ok && failure.Stage == stages.StageCollect {
		return failure
	}
	return nil
}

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
	message := (*redact.Set)(nil).String(err.Error())
	if asksForJSON(p.args) {
		_ = json.NewEncoder(p.stdout).Encode(envelope{Version: progress.JSONVersion, Event: "result", ExitCode: exitOther, Error: message})
	} else {
		fmt.Fprintln(p.stderr, "provisioner:", message)
	}
	return exitOther
}

// redactValue cleans each string by itself, so that the JSON stays whole.
func redactValue(value any, secrets *redact.Set) (any, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	var clean func(node any) any
	clean = func(node any) any {
		switch node := node.(type) {
		case string:
			return secrets.String(node)
		case []any:
			for i := range node {
				node[i] = clean(node[i])
			}
		case map[string]any:
			for key := range node {
				node[key] = clean(node[key])
			}
		}
		return node
	}
	return clean(tree), nil
}
