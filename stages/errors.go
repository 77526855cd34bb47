package stages

import "errors"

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
	// ErrGone refuses to go on with a cluster that was destroyed from elsewhere.
	ErrGone = errors.New("it was destroyed from elsewhere")
	// ErrClaimed refuses to change a cluster that another command is changing.
	ErrClaimed = errors.New("another command is at work on cluster")
	// ErrNotComplete refuses to remove a bootstrap machine that may be needed.
	ErrNotComplete = errors.New("bootstrap is not known to be complete")
)

// ErrDeclined means that the destroy's confirmation was answered with no.
var ErrDeclined = errors.New("not confirmed; nothing was deleted")

// ErrLockLost means that a run stopped because another may have taken over.
var ErrLockLost = errors.New("a lock on the cluster was lost")

// ErrCannotTell is wrapped by a Bootstrap whose cluster gave no answer at all.
var ErrCannotTell = errors.New("the cluster's API cannot be asked")
