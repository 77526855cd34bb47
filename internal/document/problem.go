package document

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/model"
)

// Severity says what a problem does to a run.
type Severity string

// The severities.
const (
	// Error stops a run.
	Error Severity = "error"
	// Unknown is a field that may shape the infrastructure in a way that we
	// cannot know. It stops a run unless the user accepts it.
	Unknown Severity = "unknown"
	// Warning stops nothing.
	Warning Severity = "warning"
)

// Problem is something wrong at one place in a file.
type Problem struct {
	File string `json:"file"`
	// Line is zero where it would not help to find the place.
	Line     int      `json:"line,omitempty"`
	Path     string   `json:"path,omitempty"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
}

func (p Problem) String() string {
	text := p.File
	if p.Line > 0 {
		text += fmt.Sprintf(":%d", p.Line)
	}
	if p.Path != "" {
		text += ": " + p.Path
	}
	return text + ": " + p.Message
}

// Problems is a list of them.
type Problems []Problem

// Of returns the problems of one severity.
func (ps Problems) Of(severity Severity) Problems {
	return slices.DeleteFunc(slices.Clone(ps), func(p Problem) bool { return p.Severity != severity })
}

// Err returns nil if no problem is an Error, and else a model.ConfigError
// from which ProblemsOf recovers the whole list.
func (ps Problems) Err() error {
	if len(ps.Of(Error)) == 0 {
		return nil
	}
	return &model.ConfigError{Err: &problemsError{ps}}
}

// ProblemsOf returns the problems behind an error, warnings included.
func ProblemsOf(err error) Problems {
	if found, ok := errors.AsType[*problemsError](err); ok {
		return found.problems
	}
	return nil
}

// errorAt returns the error for a file that cannot be read any further.
func errorAt(file string, line int, message string) error {
	return Problems{{File: file, Line: line, Severity: Error, Message: message}}.Err()
}

type problemsError struct{ problems Problems }

func (e *problemsError) Error() string {
	failures := lo.Map(e.problems.Of(Error), func(p Problem, _ int) string { return p.String() })
	if len(failures) == 1 {
		return failures[0]
	}
	return fmt.Sprintf("%d problems:\n  %s", len(failures), strings.Join(failures, "\n  "))
}

// Problems returns what has been reported about the document, by line.
func (d *Document) Problems() Problems {
	return slices.SortedStableFunc(slices.Values(d.problems), func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
}

// Errorf reports an error at a path, unless that would only repeat an error at
// the same place or follow from one around it.
func (d *Document) Errorf(path, format string, args ...any) {
	if d.failed[path] {
		return
	}
	for outer := path; outer != ""; outer = parent(outer) {
		if d.unreadable[outer] {
			return
		}
	}
	d.failed[path] = true
	d.Report(Error, path, fmt.Sprintf(format, args...))
}

// Warnf reports a warning at a path.
func (d *Document) Warnf(path, format string, args ...any) {
	d.Report(Warning, path, fmt.Sprintf(format, args...))
}

// Report records a problem. A path that is absent gets the line of the nearest
// field around it.
func (d *Document) Report(severity Severity, path, message string) {
	problem := Problem{File: d.File, Path: path, Severity: severity, Message: message}
	for outer := path; outer != "" && problem.Line == 0 && !d.Generated; outer = parent(outer) {
		problem.Line = d.lines[outer]
	}
	if !d.reported[problem] {
		d.reported[problem] = true
		d.problems = append(d.problems, problem)
	}
}

func parent(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

// Index returns the path of a list's entry.
func Index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }
