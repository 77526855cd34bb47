package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"provisioner/backends/terraform/internal/state"
)

// Change is one resource's part of a plan.
type Change struct {
	Address state.Address
	// Action is create, update, replace, delete, import and so on.
	Action string
}

// Destroys reports whether the change deletes the object that exists.
func (c Change) Destroys() bool { return c.Action == "delete" || c.Action == "replace" }

// Step is how far Terraform has come with a change.
type Step string

// The steps, as the stream names them.
const (
	Started  Step = "apply_start"
	Finished Step = "apply_complete"
	Errored  Step = "apply_errored"
)

// Event is one step of one change.
type Event struct {
	Change
	Step Step
}

type changeMessage struct {
	Resource struct{ Addr state.Address }
	Action   string
}

type diagnostic struct {
	Severity, Summary, Detail string
	Address                   state.Address
}

// stream reads Terraform's machine-readable output.
type stream struct {
	log     *slog.Logger
	observe func(Event)
	// started is called at the first line, and interrupt at the first failure.
	started, interrupt func()

	partial []byte
	lines   int
	changes []Change
	errors  []diagnostic
	failed  state.Address
}

// Write takes lines of any length, and never fails: that would block Terraform.
func (s *stream) Write(p []byte) (int, error) {
	s.partial = append(s.partial, p...)
	for {
		line, rest, whole := bytes.Cut(s.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		s.read(line)
		s.partial = rest
	}
}

func (s *stream) read(line []byte) {
	if s.lines++; s.lines == 1 {
		s.started()
	}
	var message struct {
		Text         string `json:"@message"`
		Type         string
		Change, Hook changeMessage
		Diagnostic   diagnostic
	}
	if json.Unmarshal(line, &message) != nil {
		s.log.Debug("terraform: " + string(line))
		return
	}
	s.log.Debug(strings.TrimSpace("terraform: " + message.Text + " " + message.Diagnostic.Detail))
	switch step := Step(message.Type); step {
	case "planned_change":
		s.changes = append(s.changes, Change{message.Change.Resource.Addr, message.Change.Action})
	case "diagnostic":
		if message.Diagnostic.Severity == "error" {
			s.errors = append(s.errors, message.Diagnostic)
		}
	case Started, Finished, Errored:
		s.step(Event{Change{message.Hook.Resource.Addr, message.Hook.Action}, step})
	}
}

func (s *stream) step(event Event) {
	if event.Step == Errored {
		if s.failed != "" {
			return // most likely our interrupt
		}
		s.failed = event.Address
		s.interrupt()
	}
	if s.observe != nil {
		s.observe(event)
	}
}

var interruption = regexp.MustCompile(`(?i)context canceled|execution halted|request cancell?ed|operation cancell?ed`)

// failure returns the error that came first, or nil if none was reported.
func (s *stream) failure() *Failure {
	first := slices.IndexFunc(s.errors, func(d diagnostic) bool { return s.failed != "" && d.Address == s.failed })
	if first < 0 {
		first = slices.IndexFunc(s.errors, func(d diagnostic) bool { return !interruption.MatchString(d.Summary + d.Detail) })
	}
	if first < 0 {
		if s.failed == "" {
			return nil
		}
		return &Failure{Subject: "terraform", Address: s.failed, Reason: "it failed, and Terraform gave no reason"}
	}
	d := s.errors[first]
	reason := strings.TrimSpace(d.Summary)
	if detail := strings.TrimSpace(d.Detail); detail != "" {
		reason += ": " + detail
	}
	return &Failure{Subject: "terraform", Address: cmp.Or(d.Address, s.failed), Reason: reason}
}
