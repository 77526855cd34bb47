package client

import (
	"errors"

	"provisioner/internal/management"
	"provisioner/internal/redact"
	"provisioner/stages"
)

// ErrNotServing means that no management plane runs in the directory. The
// refusals of a teardown are in package stages.
var ErrNotServing = management.ErrNotServing

// Error is what every method fails with. errors.Is sees its causes. errors.As
// does not, since they may hold secrets, and finds only a ConfigError.
type Error struct {
	// Stage is that of the first failure, if it was in one.
	Stage stages.Stage
	// Unsaved says why state could not be collected, if that failed.
	Unsaved string
	// Panicked marks a fault of ours, after which nothing is known.
	Panicked bool

	message string
	config  bool
	cause   error
}

func newError(err error, secrets *redact.Set) *Error {
	e := &Error{message: secrets.String(err.Error()), cause: err}
	if unsaved := failedCollection(err); unsaved != nil {
		e.Unsaved = secrets.String(unsaved.Error())
	}
	// The first failure decides; what followed from it does not.
	if first, ok := errors.AsType[*stages.Error](err); ok {
		e.Stage, err = first.Stage, first
	}
	_, e.config = errors.AsType[*ConfigError](err)
	return e
}

func (e *Error) Error() string { return e.message }

// Is reports whether target is among the causes.
func (e *Error) Is(target error) bool { return errors.Is(e.cause, target) }

// Unwrap returns a ConfigError if the input or the set-up caused the failure.
func (e *Error) Unwrap() error {
	if e.config {
		return &ConfigError{Err: errors.New(e.message)}
	}
	return nil
}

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
