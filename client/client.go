// Package client is provisioner as a library: one method and one options struct
// for each command. Events, results and errors are free of secrets.
//
// A method may return a result beside an error: it says how things stand.
package client

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"provisioner/internal/cloud"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/panics"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// Client runs commands. The zero value is ready, and safe for concurrent use.
// Credentials come from the process's environment.
type Client struct {
	// Events, if set, gets the progress of every level. One method's events come
	// one at a time, and none after it has returned. The work waits for each.
	Events func(Event)
	// Executable is the provisioner program, which is Cluster API's provider for
	// OpenStack. By default it is looked for on PATH and beside this program.
	Executable string
	// Version is noted in the log that is kept in the asset directory.
	Version string
}

// session is what one call of a method works with.
type session struct {
	*Client
	// dir is the asset directory as an absolute path, once one is chosen.
	dir      string
	job      cloud.Job
	platform *Platform
	backend  BackendOptions
	timeouts Timeouts
	ssh      SSHOptions

	log     *slog.Logger
	secrets *redact.Set
	closers []io.Closer

	mu      sync.Mutex
	logFile *progress.Reporter
	ended   bool
}

// call runs work, and takes the secrets out of what it returns.
func call[R any](c *Client, work func(*session) (*R, error)) (result *R, _ error) {
	s := &session{Client: c, secrets: &redact.Set{}}
	s.log = progress.NewLogger(s.secrets, s.report)
	defer s.close()

	returned := false
	err := panics.Catch(func() (err error) {
		result, err = work(s)
		returned = true
		return err
	})
	s.secrets.Value(result)
	if err == nil {
		return result, nil
	}
	if s.logFile != nil {
		progress.NewLogger(s.secrets, s.logFile.Report).Error(err.Error())
	}
	failure := newError(err, s.secrets)
	failure.Panicked = !returned
	return result, failure
}

// callIn is call for a command that needs a directory.
func callIn[R any](c *Client, dir string, work func(*session) (*R, error)) (*R, error) {
	return call(c, func(s *session) (*R, error) {
		if err := s.useDir(dir); err != nil {
			return nil, err
		}
		return work(s)
	})
}

func (s *session) report(e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logFile != nil && !s.ended {
		s.logFile.Report(e)
	}
	if s.Events != nil && !s.ended {
		s.Events(e)
	}
}

func (s *session) close() {
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	for _, closer := range slices.Backward(s.closers) {
		_ = closer.Close() // nothing here holds unsaved state
	}
}

// useDir has no default: an unset variable must not turn into the current directory.
func (s *session) useDir(dir string) (err error) {
	if dir == "" {
		return model.Refuse("no directory was given")
	}
	s.dir, err = filepath.Abs(dir)
	return err
}

// keepLog copies all later progress to the log in the session's directory.
func (s *session) keepLog(command string) error {
	const unwritable = "open the log: %w; the directory must be writable, since the run's records are kept in it"
	if err := workdir.Create(s.dir); err != nil {
		return fmt.Errorf(unwritable, err)
	}
	file, err := os.OpenFile(workdir.Path(s.dir, workdir.Log), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf(unwritable, err)
	}
	s.closers = append(s.closers, file)
	s.mu.Lock()
	s.logFile = progress.NewReporter(progress.Options{Out: file, Style: progress.LogFile, Level: slog.LevelDebug})
	s.mu.Unlock()
	s.log.Debug("provisioner " + command + ", version " + s.Version)
	return nil
}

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
