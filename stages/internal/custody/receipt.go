package custody

import (
	"context"
	"errors"
	"fmt"

	"provisioner/backends"
)

// Receipt proves that the current state is on disk, and is good for one
// teardown. A later change or collection voids it.
type Receipt struct {
	keeper      *Keeper
	state       *backends.State
	fromBackend bool
}

// ErrVoid is a fault of the caller: a teardown without a current collection.
var ErrVoid = errors.New("refusing to delete: the collected state is not current")

// State returns what was collected.
func (r *Receipt) State() *backends.State { return r.state }

// DestroyBootstrap removes the bootstrap set: first what the backend knows of,
// then whatever the cloud still holds of it.
func (r *Receipt) DestroyBootstrap(ctx context.Context) error {
	if err := r.redeem(ctx, "destroy-bootstrap"); err != nil {
		return err
	}
	if r.fromBackend {
		err := r.keeper.backend.DestroyBootstrap(ctx)
		if err != nil && !errors.Is(err, backends.ErrNoData) {
			return err
		}
	}
	return r.keeper.terms.Cloud.RemoveBootstrap(ctx)
}

// Destroy removes the cluster, and then the backend's outside records of it.
func (r *Receipt) Destroy(ctx context.Context) error {
	if err := r.redeem(ctx, "destroy"); err != nil {
		return err
	}
	k := r.keeper
	releaser, releases := k.backend.(backends.Releaser)
	if releases {
		if err := releaser.Suspend(ctx); err != nil {
			return fmt.Errorf("stop the backend from rebuilding the cluster: %w", err)
		}
	}
	if err := k.terms.Cloud.Destroy(ctx); err != nil {
		return err
	}
	// Destroy succeeds only on an empty listing, so that was a collection.
	k.attempted = true
	left := &backends.State{Source: backends.SourceCloud}
	if k.terms.Remains != nil {
		left = k.terms.Remains()
	}
	if err := k.terms.Store(left); err != nil {
		return err
	}
	if releases {
		if err := releaser.Forget(ctx); err != nil {
			return fmt.Errorf("the cloud is clean, but the backend's records remain: %w", err)
		}
	}
	return nil
}

func (r *Receipt) redeem(ctx context.Context, teardown string) error {
	if r == nil || r.keeper == nil || r.keeper.current != r {
		return ErrVoid
	}
	// Collection outlives a signal; the deletion after it must not begin.
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := r.keeper.terms.Retain(r.state, teardown); err != nil {
		return err
	}
	r.keeper.Expire()
	return nil
}
