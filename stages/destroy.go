package stages

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"provisioner/backends"
	"provisioner/internal/workdir"
	"provisioner/stages/internal/custody"
)

// DestroyOptions are the choices of one Destroy.
type DestroyOptions struct {
	// IncludeBootstrap allows the removal of a preserved bootstrap machine.
	IncludeBootstrap bool
	// DryRun only lists. It changes neither the cloud nor the directory.
	DryRun bool
	// Confirm, if set, is shown what would go, and must agree.
	Confirm func(ctx context.Context, account string, state *backends.State) (bool, error)
	// CheckAccount, if set, is called when nothing is found to delete and no
	// journal names an account. Its error says that this one is not the cluster's.
	CheckAccount func(ctx context.Context) error
}

// Destroy removes the cluster by what the cloud holds, whoever built it.
func (runner *Runner) Destroy(ctx context.Context, options DestroyOptions) (*Result, error) {
	if options.DryRun {
		return runner.previewDestroy(ctx, options)
	}
	return runner.locked("destroy", func(r *run) error {
		if err := r.claim(); err != nil {
			return err
		}
		if err := r.stage(ctx, StagePreflight, func() error { return r.survey(ctx) }); err != nil {
			return err
		}
		terms := r.terms(cmp.Or(r.journal.Backend, r.Backend))
		terms.ListCloud = true
		err := custody.With(ctx, terms, func(keeper *custody.Keeper) error { return r.destroy(ctx, keeper, options) })
		if err != nil || !r.journal.Destroyed {
			return err
		}
		// The backend's data describes nothing now, and it holds secrets.
		if err := os.RemoveAll(workdir.Path(r.Dir, workdir.Backend)); err != nil {
			return fmt.Errorf("the cluster is gone, but the backend's data, which holds secrets, remains: %w; delete it by hand", err)
		}
		return nil
	})
}

func (r *run) destroy(ctx context.Context, keeper *custody.Keeper, options DestroyOptions) error {
	receipt, err := keeper.Collect(ctx)
	if err != nil {
		return err
	}
	state := receipt.State()
	if err := cmp.Or(r.protectPreserved(state, options), protectedMachines(state)); err != nil {
		return err
	}
	if r.mayBeElsewhere(state) {
		return r.checkAccount(ctx, options)
	}
	if options.Confirm != nil && len(state.Resources) > 0 {
		agreed, err := options.Confirm(ctx, r.account, state)
		if err != nil {
			return err
		}
		if !agreed {
			return ErrDeclined
		}
	}
	r.removed = state.Resources
	return r.stage(ctx, StageDestroy, func() error {
		r.journal.Account, r.journal.Destroying, r.journal.Destroyed = r.account, true, false
		if err := r.save(); err != nil {
			return err
		}
		if err := within(ctx, r.DestroyTimeout, "--destroy-timeout", receipt.Destroy); err != nil {
			return err
		}
		r.removed = slices.DeleteFunc(slices.Clone(r.removed), func(gone backends.Resource) bool {
			return slices.ContainsFunc(r.state.Kept, func(k backends.Kept) bool { return k.Kind == gone.Kind && k.ID == gone.ID })
		})
		r.journal.Destroying, r.journal.Destroyed = false, true
		return nil
	})
}

func (r *run) protectPreserved(state *backends.State, options DestroyOptions) error {
	machine, exists := state.BootstrapMachine()
	if !exists || !r.journal.Has(MarkPreserved) || options.IncludeBootstrap {
		return nil
	}
	return refuse("%w %s; nothing was deleted. Take what you need from it, then pass --include-bootstrap",
		ErrPreserved, machine.Name)
}

// protectedMachines refuses before anything goes, since one machine that stays
// would keep most of the rest.
func protectedMachines(state *backends.State) error {
	var names string
	for _, m := range state.Machines {
		if m.Protection != "" {
			names += "\n  " + m.Name + ": " + m.Protection
		}
	}
	if names == "" {
		return nil
	}
	return refuse("%w; nothing was deleted. If the cluster should go, lift the protection:%s", ErrProtected, names)
}

// mayBeElsewhere is true where nothing shows that this is the cluster's account,
// so that nothing of the cluster may be forgotten.
func (r *run) mayBeElsewhere(state *backends.State) bool {
	return len(state.Resources) == 0 && r.journal.Account == ""
}

func (r *run) checkAccount(ctx context.Context, options DestroyOptions) error {
	if options.CheckAccount != nil {
		if err := options.CheckAccount(ctx); err != nil {
			return fmt.Errorf("found nothing of cluster %s to delete in %s: %w", r.InfraID, r.account, err)
		}
	}
	r.Log.Warn(fmt.Sprintf("found nothing of cluster %s to delete in %s; if it should be there, check the credentials and the region",
		r.InfraID, r.account))
	return nil
}

func (runner *Runner) previewDestroy(ctx context.Context, options DestroyOptions) (*Result, error) {
	r, err := runner.newRun("destroy")
	if err != nil {
		return nil, err
	}
	if r.journal.InfraID != r.InfraID {
		r.journal = r.newJournal()
	}
	if err := r.survey(ctx); err != nil {
		return nil, err
	}
	state, err := r.Cloud.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	if r.protectPreserved(state, options) != nil {
		r.Log.Warn(ErrPreserved.Error() + ", so the destroy itself will need --include-bootstrap")
	}
	if err := protectedMachines(state); err != nil {
		r.Log.Warn("the destroy itself will be refused: " + err.Error())
	}
	if r.mayBeElsewhere(state) {
		err = r.checkAccount(ctx, options)
	}
	return &Result{Journal: *r.journal, Account: r.account, State: state, Removed: state.Resources}, err
}
