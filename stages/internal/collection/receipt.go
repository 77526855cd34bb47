package collection

import (
	"context"
	"errors"
	"fmt"

	"provisioner/backends"
)

// Receipt proves that the current state is on disk, and is good for one
// teardown. A later change or collection voids it.
type Receipt struct {
	session     *Session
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
	if err := r.use(ctx, "destroy-bootstrap"); err != nil {
		return err
	}
	if r.fromBackend {
		err := r.session.backend.DestroyBootstrap(ctx)
		if err != nil && !errors.Is(err, backends.ErrNoData) {
			return err
		}
	}
	return r.session.config.Cloud.RemoveBootstrap(ctx)
}

// Destroy removes the cluster, and then the backend's outside records of it. It
// calls begin once nothing can refuse any more, before the first deletion.
func (r *Receipt) Destroy(ctx context.Context, begin func(context.Context) error) error {
	if err := r.use(ctx, "destroy"); err != nil {
		return err
	}
	s := r.session
	releaser, releases := s.backend.(backends.Releaser)
	if releases {
		if err := releaser.Suspend(ctx); err != nil {
			return fmt.Errorf("stop the backend from rebuilding the cluster: %w", err)
		}
	}
	if err := begin(ctx); err != nil {
		return err
	}
	if err := s.config.Cloud.Destroy(ctx); err != nil {
		return err
	}
	// Destroy succeeds only on an empty listing, so that was a collection.
	s.attempted = true
	left := &backends.State{Source: backends.SourceCloud}
	if s.config.Remains != nil {
		left = s.config.Remains()
	}
	if err := s.config.Store(left); err != nil {
		return err
	}
	if releases {
		if err := releaser.Forget(ctx); err != nil {
			return fmt.Errorf("the cloud is clean, but the backend's records remain: %w", err)
		}
	}
	return nil
}

func (r *Receipt) use(ctx context.Context, teardown string) error {
	if r == nil || r.session == nil || r.session.current != r {
		return ErrVoid
	}
	// Collection outlives a signal; the deletion after it must not begin.
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := r.session.config.Retain(r.state, teardown); err != nil {
		return err
	}
	r.session.Expire()
	return nil
}
