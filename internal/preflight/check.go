// Package preflight runs the checks that precede the first change to a cloud.
package preflight

import "context"

// Check is one named question. It only reads, and does not count what an
// earlier run of the same cluster made as a problem.
type Check struct {
	// Name is what --skip-preflight takes.
	Name string
	// Run returns an error when it could not find out, which is only a warning.
	Run func(ctx context.Context) ([]Finding, error)
}

// Severity says whether a finding stops the run.
type Severity string

// The severities. Only Failure stops a run.
const (
	Note    Severity = "note"
	Warning Severity = "warning"
	Failure Severity = "failure"
)

// Finding is one result of a check.
type Finding struct {
	// Check is filled in by Run.
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy,omitempty"`
}
