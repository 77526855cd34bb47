package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"provisioner/internal/model"
	"provisioner/internal/panics"
)

// DefaultTimeout leaves room for a throttled cloud's retries.
const DefaultTimeout = time.Minute

// Options steer a run of checks.
type Options struct {
	// Skip names the checks to leave out.
	Skip []string
	// Timeout bounds each check. Zero means DefaultTimeout.
	Timeout time.Duration
}

// Report is the findings of a run, in the order of its checks.
type Report struct {
	Ran      []string  `json:"ran"`
	Findings []Finding `json:"findings"`
}

// Run runs the checks concurrently. Its error is for an unknown name in Skip or
// a cancelled context; whether the checks passed is the report's Err.
func Run(ctx context.Context, checks []Check, options Options) (*Report, error) {
	if err := refuseUnknown(checks, options.Skip); err != nil {
		return nil, err
	}
	report := &Report{Ran: []string{}, Findings: []Finding{}}
	results := make([][]Finding, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		if slices.Contains(options.Skip, check.Name) {
			results[i] = []Finding{{Severity: Warning, Message: "skipped on request"}}
			continue
		}
		report.Ran = append(report.Ran, check.Name)
		running.Go(func() { results[i] = runWithin(ctx, check, cmp.Or(options.Timeout, DefaultTimeout)) })
	}
	running.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i, findings := range results {
		for _, finding := range findings {
			finding.Check = checks[i].Name
			report.Findings = append(report.Findings, finding)
		}
	}
	return report, nil
}

func refuseUnknown(checks []Check, skip []string) error {
	var names []string
	for _, check := range checks {
		names = append(names, check.Name)
	}
	slices.Sort(names)
	for _, name := range skip {
		if !slices.Contains(names, name) {
			return &model.ConfigError{Err: fmt.Errorf("--skip-preflight: no check is named %q; the checks are %s",
				name, strings.Join(slices.Compact(names), ", "))}
		}
	}
	return nil
}

// runWithin returns by the deadline even if the check does not heed it.
func runWithin(ctx context.Context, check Check, timeout time.Duration) []Finding {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan []Finding, 1)
	go func() {
		var findings []Finding
		err := panics.Catch(func() (err error) {
			findings, err = check.Run(ctx)
			return err
		})
		if err != nil {
			findings = append(findings, unchecked(err))
		}
		done <- findings
	}()
	select {
	case findings := <-done:
		return findings
	case <-ctx.Done():
		return []Finding{unchecked(fmt.Errorf("no answer within %s", timeout))}
	}
}

func unchecked(err error) Finding {
	return Finding{
		Severity: Warning,
		Message:  "could not be checked: " + err.Error(),
		Remedy:   "The run goes on, and a problem of this kind would show later.",
	}
}

// String returns the finding on one line, with its remedy on a second.
func (f Finding) String() string {
	text := f.Check + ": " + f.Message
	if f.Remedy != "" {
		text += "\n    " + f.Remedy
	}
	return text
}

// Log reports the notes and warnings. The failures are in Err.
func (r *Report) Log(log *slog.Logger) {
	for _, f := range r.Findings {
		text := f.Check + ": " + f.Message
		if f.Remedy != "" {
			text += ". " + f.Remedy
		}
		switch f.Severity {
		case Note:
			log.Info(text)
		case Warning:
			log.Warn(text)
		case Failure:
		}
	}
}

// Err returns a model.ConfigError that lists every failure, or nil.
func (r *Report) Err() error {
	var text strings.Builder
	for _, f := range r.Findings {
		if f.Severity == Failure {
			text.WriteString("\n  " + f.String())
		}
	}
	if text.Len() == 0 {
		return nil
	}
	return &model.ConfigError{Err: errors.New("preflight failed, and this run has changed nothing:" + text.String() +
		"\nIf a check is wrong about your set-up, leave it out with --skip-preflight NAME")}
}
