package sweep

import (
	"fmt"
	"strings"

	"provisioner/internal/model"
)

const mostWaitingNamed = 12

// Blocker is a resource that did not go, for a reason of its own.
type Blocker struct {
	Resource model.Resource
	Err      error
}

// Error is the result of a sweep that left something behind.
type Error struct {
	// Cause is the context's or the listing's error, if one ended the sweep.
	Cause    error
	Blockers []Blocker
	// Waiting were not touched, because something else had to go first.
	Waiting []model.Resource
	// Untouched means that the cloud refused every deletion that was asked for.
	Untouched bool
}

func (e *Error) Error() string {
	var text strings.Builder
	if e.Untouched {
		text.WriteString("nothing was removed")
	} else {
		text.WriteString("not everything was removed")
	}
	if e.Cause != nil {
		fmt.Fprintf(&text, ": %v", e.Cause)
	}
	for _, b := range e.Blockers {
		fmt.Fprintf(&text, "\n  %s: %v", label(b.Resource), b.Err)
	}
	var names []string
	for _, r := range e.Waiting[:min(len(e.Waiting), mostWaitingNamed)] {
		names = append(names, label(r))
	}
	if more := len(e.Waiting) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	if len(names) > 0 {
		text.WriteString("\n  still waiting their turn: " + strings.Join(names, ", "))
	}
	return text.String()
}

// Unwrap returns the cause and each blocker's error.
func (e *Error) Unwrap() []error {
	var all []error
	if e.Cause != nil {
		all = append(all, e.Cause)
	}
	for _, b := range e.Blockers {
		all = append(all, b.Err)
	}
	return all
}
