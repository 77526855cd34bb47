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
	"log/slog"
	"time"

	"provisioner/backends"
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
