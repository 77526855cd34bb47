package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"provisioner/backends"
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
	switch {
	case err == nil:
		return exitOK
	case errors.Is(context.Cause(ctx), errInterrupted):
		return exitInterrupted
	}
	// The first failure decides; what followed from it does not.
	failure, inStage := errors.AsType[*stages.Error](err)
	if inStage {
		err = failure
	}
	if _, ok := errors.AsType[*backends.ConfigError](err); ok {
		return exitConfig
	}
	if inStage {
		switch failure.Stage {
		case stages.StagePreflight:
			return exitConfig
		case stages.StageProvision:
			return exitInfrastructure
		case stages.StageWait:
			return exitBootstrap
		}
	}
	return exitOther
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

// reportUsage reports an error from before any command ran.
func (p *program) reportUsage(err error) int {
	message := (*redact.Set)(nil).String(err.Error())
	output := slices.Index(p.args, "--output")
	if slices.Contains(p.args, "--output=json") || output >= 0 && slices.Index(p.args[output:], "json") == 1 {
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

// writeTable aligns rows in columns.
func writeTable(w io.Writer, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // a strings.Builder cannot fail
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// count is a number with its noun.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
