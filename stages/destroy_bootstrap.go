package stages

import (
	"cmp"
	"context"
	"fmt"

	"provisioner/stages/internal/custody"
)

// DestroyBootstrapOptions are the choices of one DestroyBootstrap.
type DestroyBootstrapOptions struct {
	// Force removes the machine though bootstrap is not known to be complete.
	Force bool
}

// DestroyBootstrap removes the bootstrap set and nothing else, whatever
// preserve mode says.
func (runner *Runner) DestroyBootstrap(ctx context.Context, options DestroyBootstrapOptions) (*Result, error) {
	return runner.locked("destroy bootstrap", func(r *run) error {
		if err := r.claim(); err != nil {
			return err
		}
		err := r.stage(ctx, StagePreflight, func() error {
			if err := r.survey(ctx); err != nil {
				return err
			}
			return r.requireCompletion(ctx, options.Force)
		})
		if err != nil {
			return err
		}
		return custody.With(ctx, r.terms(cmp.Or(r.journal.Backend, r.Backend)), func(keeper *custody.Keeper) error {
			receipt, err := keeper.Collect(ctx)
			if err != nil {
				return err
			}
			return r.destroyBootstrap(ctx, keeper, receipt)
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
	return refuse("%w%s; nothing was deleted. Run `provisioner apply` to wait for it, or pass --force", ErrNotComplete, reason)
}

func (r *run) destroyBootstrap(ctx context.Context, keeper *custody.Keeper, receipt *custody.Receipt) error {
	err := r.stage(ctx, StageDestroyBootstrap, func() error {
		if err := within(ctx, r.DestroyTimeout, "--destroy-timeout", receipt.DestroyBootstrap); err != nil {
			if r.journal.Has(MarkBootstrapComplete) {
				return fmt.Errorf("the cluster is up, but its bootstrap clean-up is incomplete: %w", err)
			}
			return err
		}
		// A Provision that is yet to finish will make the machine again.
		r.journal.BootstrapDestroyed = r.provisioned()
		return nil
	})
	if err != nil {
		return err
	}
	_, err = keeper.Collect(ctx)
	return err
}
