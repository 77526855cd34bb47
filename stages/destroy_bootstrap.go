package stages

import (
	"context"
	"fmt"

	"provisioner/internal/model"
	"provisioner/stages/internal/collection"
)

// DestroyBootstrapOptions are the choices of one DestroyBootstrap.
type DestroyBootstrapOptions struct {
	// Force removes the machine though bootstrap is not known to be complete.
	Force bool
}

// DestroyBootstrap removes the bootstrap set and nothing else, whatever
// preserve mode says.
func (runner *Runner) DestroyBootstrap(ctx context.Context, options DestroyBootstrapOptions) (*Result, error) {
	return runner.locked(ctx, "destroy bootstrap", func(ctx context.Context, r *run) error {
		if err := r.startTeardown(ctx, func() error { return r.requireCompletion(ctx, options.Force) }); err != nil {
			return err
		}
		return collection.With(ctx, r.collectionConfig(r.backend()), func(session *collection.Session) error {
			if r.live == nil || r.exists() {
				if err := r.hold(ctx, session, r.backend(), false, options.Force); err != nil {
					return err
				}
			}
			receipt, err := session.Collect(ctx)
			if err != nil {
				return err
			}
			return r.destroyBootstrap(ctx, session, receipt)
		})
	})
}

func (r *run) requireCompletion(ctx context.Context, force bool) error {
	if force || r.journal.BootstrapDestroyed || r.journal.Has(MarkBootstrapComplete) {
		return nil
	}
	complete, err := false, error(nil)
	if r.Bootstrap != nil {
		complete, err = r.Bootstrap.Complete(ctx)
	}
	if complete {
		return r.mark(ctx, MarkBootstrapComplete)
	}
	reason := ""
	if err != nil {
		reason = " (" + err.Error() + ")"
	}
	return model.Refuse("%w%s; nothing was deleted. Run `provisioner apply` to wait for it, or pass --force", ErrNotComplete, reason)
}

func (r *run) destroyBootstrap(ctx context.Context, session *collection.Session, receipt *collection.Receipt) error {
	err := r.stage(ctx, StageDestroyBootstrap, func() error {
		if err := within(ctx, r.DestroyTimeout, "--destroy-timeout", receipt.DestroyBootstrap); err != nil {
			if r.journal.Has(MarkBootstrapComplete) {
				return fmt.Errorf("the cluster is up, but its bootstrap clean-up is incomplete: %w", err)
			}
			return err
		}
		// A Provision that is yet to finish will make the machine again.
		r.journal.BootstrapDestroyed = r.journal.Provisioned()
		return nil
	})
	if err != nil {
		return err
	}
	_, err = session.Collect(ctx)
	return err
}
