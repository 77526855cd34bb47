// Package stages orders the work of a backend, and keeps the journal that lets
// a run resume. It knows no cloud and no backend.
//
// Its rules:
//
//  1. Nothing is deleted until collected state is on disk, and a backend is
//     closed only after a collection was attempted.
//  2. A failed collection deletes nothing and keeps the backend's data.
//  3. Preserve mode skips DestroyBootstrap and nothing else.
//  4. A failed bootstrap keeps the machine and is diagnosed.
//  5. Intent is recorded before action, and marks are kept in the cloud too.
//  6. Provision never runs again once it has succeeded, so what the running
//     cluster changes stays changed.
//
// With provisioner's own clouds, every command also starts from an inspection of
// the cloud, and one that changes the cluster holds a claim on it there.
package stages

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"provisioner/backends"
	"provisioner/internal/model"
)

// Runner runs commands on one cluster. Dir, InfraID and Cloud are required.
type Runner struct {
	// Dir is the asset directory. The runner's files go in Dir/.provisioner.
	Dir     string
	InfraID string
	Cloud   Cloud

	// Backend is the name asked for, or empty for the recorded one, or else
	// for DefaultBackend. A name other than the recorded one is refused.
	Backend        string
	DefaultBackend string
	// OpenBackend makes the named backend, with dataDir as its private folder.
	// The runner closes it. Apply requires it; teardowns can do without.
	OpenBackend func(name, dataDir string) (backends.Backend, error)

	// Preflight, if set, runs before each Provision.
	Preflight func(ctx context.Context) error
	// Bootstrap is required by Apply.
	Bootstrap Bootstrap

	// A zero ProvisionTimeout or DestroyTimeout sets no deadline. A zero
	// CollectTimeout means DefaultCollectTimeout.
	ProvisionTimeout time.Duration
	CollectTimeout   time.Duration
	DestroyTimeout   time.Duration

	// Log receives progress. Redact cleans errors on their way to the journal.
	Log    *slog.Logger
	Redact func(string) string
}

// DefaultCollectTimeout bounds a collection, which a signal does not end.
const DefaultCollectTimeout = 5 * time.Minute

// Bootstrap is the view of the cluster as it starts.
type Bootstrap interface {
	// Wait returns nil once the bootstrap machine is no longer needed.
	Wait(ctx context.Context) error
	// Complete reports, without waiting, whether that can be seen now. If it
	// cannot, the error may say why, and wraps ErrCannotTell if there was no answer.
	Complete(ctx context.Context) (bool, error)
	// Diagnose gathers and analyses after Wait has failed or Provision has
	// run out of time.
	Diagnose(ctx context.Context) error
}

// Result is how things stand after a command, also after one that failed.
type Result struct {
	Journal Journal
	// Account is the one that the credentials act in, if they were checked.
	Account string
	// State is the latest that this command collected, or nil.
	State *backends.State
	// Holder names another command that claims the cluster, and Place is where
	// the cloud says that the backend's shared records are. Inspect sets both.
	Holder, Place string
	// Removed is what Destroy found to remove.
	Removed []backends.Resource
}

// Mark is a fact about a run that is kept as a tag in the cloud, so that it
// holds in every directory.
type Mark = model.Mark

// The marks. None is ever taken back while the cluster exists.
const (
	MarkProvisioned       = model.MarkProvisioned
	MarkBootstrapComplete = model.MarkBootstrapComplete
	MarkPreserved         = model.MarkPreserved
)

// Cloud is one cluster's place in a cloud, reached without any backend.
// Every method is safe to repeat. Marks and Mark may be called, from another
// goroutine, while the backend's Provision runs.
//
// A Cloud whose Destroy may keep data, or fail to see some kinds, also has the
// method Remains() *backends.State, for the listing on which it last succeeded.
type Cloud interface {
	// Account identifies the account or project that the credentials act in.
	Account(ctx context.Context) (string, error)
	// Marks returns the marks found in the cloud: none if there is no cluster.
	Marks(ctx context.Context) ([]Mark, error)
	// Mark stores a mark. It fails if nothing exists yet that could carry it.
	Mark(ctx context.Context, mark Mark) error
	// Inventory lists exactly what Destroy would act on, and changes nothing.
	Inventory(ctx context.Context) (*backends.State, error)
	// RemoveBootstrap removes whatever is left of the bootstrap set.
	RemoveBootstrap(ctx context.Context) error
	// Destroy removes the cluster. It succeeds only when a fresh listing has no
	// Resources; at the context's deadline it names each blocker.
	Destroy(ctx context.Context) error
}

// liveCloud is a Cloud that holds the cluster's record. Its word then counts
// above the journal's and the backend's.
type liveCloud interface {
	model.RecordStore
	// Machines is a cheap part of Inventory.
	Machines(ctx context.Context) ([]backends.Machine, error)
}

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
