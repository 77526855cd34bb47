package stages

import (
	"context"

	"provisioner/backends"
	"provisioner/internal/model"
)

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

// DataKeeper is a Cloud whose Destroy may keep data, or fail to see some kinds.
type DataKeeper interface {
	// Remains returns the listing on which Destroy last succeeded.
	Remains() *backends.State
}

// liveCloud is a Cloud that holds the cluster's record. Its word then counts
// above the journal's and the backend's.
type liveCloud interface {
	model.RecordStore
	// Machines is a cheap part of Inventory.
	Machines(ctx context.Context) ([]backends.Machine, error)
}
