package stages

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"provisioner/backends"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages/internal/collection"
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
	return runner.locked(ctx, "destroy", func(ctx context.Context, r *run) error {
		if err := r.startTeardown(ctx, func() error { return nil }); err != nil {
			return err
		}
		config := r.collectionConfig(r.backend())
		config.Sources = collection.CloudOnly
		err := collection.With(ctx, config, func(session *collection.Session) error { return r.destroy(ctx, session, options) })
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

// startTeardown is the preflight stage of both teardowns.
func (r *run) startTeardown(ctx context.Context, check func() error) error {
	if err := r.checkJournal(); err != nil {
		return err
	}
	return r.stage(ctx, StagePreflight, func() error {
		if err := r.inspect(ctx); err != nil {
			return err
		}
		if err := r.checkBackend(); err != nil {
			return err
		}
		return check()
	})
}

func (r *run) destroy(ctx context.Context, session *collection.Session, options DestroyOptions) error {
	receipt, err := session.Collect(ctx)
	if err != nil {
		return err
	}
	state := receipt.State()
	if err := cmp.Or(r.protectPreserved(state, options), protectedMachines(state)); err != nil {
		return err
	}
	if r.mayBeElsewhere(state) {
		if err := r.checkAccount(ctx, options); err != nil {
			return err
		}
		return r.deleteRecord(ctx) // of which a killed apply may have made a part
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
		if err := r.holdForDestroy(ctx, session, len(state.Resources) > 0); err != nil {
			return err
		}
		err := within(ctx, r.DestroyTimeout, "--destroy-timeout", func(ctx context.Context) error {
			if err := receipt.Destroy(ctx, r.beginDestroy); err != nil {
				return err
			}
			if err := r.deleteRecord(ctx); err != nil || r.live == nil {
				return err
			}
			r.state.Resources = nil // the record was the last
			return r.writeInventory(r.state, workdir.Inventory)
		})
		if err != nil {
			return err
		}
		r.removed = slices.DeleteFunc(slices.Clone(r.removed), func(gone backends.Resource) bool {
			return slices.ContainsFunc(r.state.Kept, func(k backends.Kept) bool { return k.Kind == gone.Kind && k.ID == gone.ID })
		})
		r.journal.Destroying, r.journal.Destroyed, r.journal.Gone = false, true, false
		return nil
	})
}

// beginDestroy tells every directory that the cluster is on its way out.
func (r *run) beginDestroy(ctx context.Context) error {
	if r.claim != nil {
		if err := r.claim.Update(ctx, func(record *model.Record) { record.Destroying = true }); err != nil {
			return fmt.Errorf("note in the cluster's record that a destroy has begun: %w", err)
		}
	}
	r.journal.Account, r.journal.Destroying, r.journal.Destroyed = r.account, true, false
	return r.save()
}

func (r *run) protectPreserved(state *backends.State, options DestroyOptions) error {
	machine, exists := state.BootstrapMachine()
	if !exists || !r.journal.Has(MarkPreserved) || options.IncludeBootstrap {
		return nil
	}
	return model.Refuse("%w %s; nothing was deleted. Take what you need from it, then pass --include-bootstrap",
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
	return model.Refuse("%w; nothing was deleted. If the cluster should go, lift the protection:%s", ErrProtected, names)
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
	return runner.inspecting(ctx, func(r *run) error {
		for _, err := range []error{r.protectPreserved(r.state, options), protectedMachines(r.state)} {
			if err != nil {
				r.Log.Warn("the destroy itself will be refused: " + err.Error())
			}
		}
		if r.removed = r.state.Resources; r.mayBeElsewhere(r.state) {
			return r.checkAccount(ctx, options)
		}
		return nil
	})
}
