package stages

import (
	"errors"
	"fmt"

	"provisioner/backends"
)

// Error is the failure of one stage. A run that meets several joins them, and
// errors.As finds the first.
type Error struct {
	Stage Stage
	Err   error
}

func (e *Error) Error() string { return string(e.Stage) + ": " + e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// Refusals come wrapped in a backends.ConfigError, and have deleted nothing.
var (
	// ErrPreserved refuses to destroy a cluster with a preserved bootstrap machine.
	ErrPreserved = errors.New("preserve mode kept the bootstrap machine")
	// ErrProtected refuses to destroy a cluster whose machines the cloud protects.
	ErrProtected = errors.New("the cloud protects machines from deletion")
	// ErrNotComplete refuses to remove a bootstrap machine that may be needed.
	ErrNotComplete = errors.New("bootstrap is not known to be complete")
)

// ErrDeclined means that the destroy's confirmation was answered with no.
var ErrDeclined = errors.New("not confirmed; nothing was deleted")

func refuse(format string, args ...any) error {
	return &backends.ConfigError{Err: fmt.Errorf(format, args...)}
}
