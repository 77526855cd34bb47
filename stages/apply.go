package stages

import (
	"cmp"
	"context"
	"errors"

	"provisioner/stages/internal/custody"
)

// ApplyOptions are the choices of one Apply.
type ApplyOptions struct {
	// Preserve keeps the bootstrap machine. Later runs remember it.
	Preserve bool
	// NoWait stops after the first collection, with bootstrap in place.
	NoWait bool
}

const preserveWarning = "preserve mode keeps the bootstrap machine: this is for debugging, and a risk to the " +
	"cluster's stability. Remove the machine with `provisioner destroy bootstrap`"

// Apply builds the cluster, or resumes building it.
func (runner *Runner) Apply(ctx context.Context, options ApplyOptions) (*Result, error) {
	return runner.locked("apply", func(r *run) error {
		if err := r.admitApply(); err != nil {
			return err
		}
		if err := r.stage(ctx, StagePreflight, func() error { return r.preflight(ctx) }); err != nil {
			return err
		}
		backend := cmp.Or(r.journal.Backend, r.Backend, r.DefaultBackend)
		return custody.With(ctx, r.terms(backend), func(keeper *custody.Keeper) error {
			return r.apply(ctx, keeper, backend, options)
		})
	})
}

// apply is the order of things.
func (r *run) apply(ctx context.Context, keeper *custody.Keeper, backend string, options ApplyOptions) error {
	if err := r.provision(ctx, keeper, backend, options.Preserve); err != nil {
		if errors.Is(err, errDeadline) {
			// No error says why it hung, but the machines and the backend's logs may.
			_, collectErr := keeper.Collect(ctx)
			r.diagnose(ctx)
			return errors.Join(err, collectErr)
		}
		return err
	}
	receipt, err := keeper.Collect(ctx)
	if err != nil {
		return err
	}
	if options.NoWait {
		return nil
	}
	if !r.journal.Has(MarkBootstrapComplete) {
		if receipt, err = r.waitAndCollect(ctx, keeper); err != nil {
			return err
		}
	}
	switch {
	case r.journal.BootstrapDestroyed:
		return nil
	case r.journal.Has(MarkPreserved):
		return r.skip(StageDestroyBootstrap)
	}
	return r.destroyBootstrap(ctx, keeper, receipt)
}

func (r *run) admitApply() error {
	if err := r.claim(); err != nil {
		return err
	}
	switch {
	case r.journal.Destroyed:
		return r.startAfresh()
	case r.journal.Destroying:
		return refuse("a destroy of cluster %s was begun; finish it with `provisioner destroy` before you apply again", r.InfraID)
	}
	return nil
}

func (r *run) provisioned() bool {
	return r.journal.Has(MarkProvisioned) || r.journal.Has(MarkBootstrapComplete)
}

func (r *run) preflight(ctx context.Context) error {
	if err := r.survey(ctx); err != nil {
		return err
	}
	if r.provisioned() {
		return nil
	}
	// A run that died in its last moments leaves machines that bootstrap alone.
	if complete, _ := r.Bootstrap.Complete(ctx); complete {
		r.journal.add(MarkProvisioned)
		r.journal.add(MarkBootstrapComplete)
		return nil
	}
	if r.Preflight == nil {
		return nil
	}
	return r.Preflight(ctx)
}

// provision leaves the cluster provisioned and the cloud with every mark.
func (r *run) provision(ctx context.Context, keeper *custody.Keeper, backend string, preserve bool) error {
	recordIntent := func() error {
		r.journal.Backend, r.journal.Account = backend, r.account
		if preserve {
			r.journal.add(MarkPreserved)
		}
		if r.journal.Has(MarkPreserved) && !r.journal.BootstrapDestroyed {
			r.Log.Warn(preserveWarning)
		}
		return r.save()
	}
	if r.provisioned() {
		if err := errors.Join(recordIntent(), r.skip(StageProvision)); err != nil {
			return err
		}
		if err := r.publishMarks(ctx); err != nil {
			return &Error{Stage: StageProvision, Err: err}
		}
		return nil
	}
	return r.stage(ctx, StageProvision, func() error {
		// Until this passes, the directory is still free for another backend.
		if err := keeper.Preflight(ctx); err != nil {
			return err
		}
		if err := recordIntent(); err != nil {
			return err
		}
		if err := within(ctx, r.ProvisionTimeout, "--provision-timeout", r.markingPreserved(keeper.Provision)); err != nil {
			r.markHalfBuilt(ctx)
			return err
		}
		return r.mark(ctx, MarkProvisioned)
	})
}

func (r *run) waitAndCollect(ctx context.Context, keeper *custody.Keeper) (*custody.Receipt, error) {
	keeper.Expire()
	var waitErr error
	err := r.stage(ctx, StageWait, func() error {
		if waitErr = r.Bootstrap.Wait(ctx); waitErr != nil {
			return waitErr
		}
		return r.mark(ctx, MarkBootstrapComplete)
	})
	receipt, collectErr := keeper.Collect(ctx)
	if waitErr != nil {
		r.diagnose(ctx)
	}
	return receipt, errors.Join(err, collectErr)
}

// diagnose follows a collection, so that the bundle has the final state. Its
// own failure must not distract from the one that it was to explain.
func (r *run) diagnose(ctx context.Context) {
	err := r.stage(ctx, StageDiagnose, func() error { return r.Bootstrap.Diagnose(ctx) })
	if err != nil && ctx.Err() == nil {
		r.Log.Warn(err.Error())
	}
}
