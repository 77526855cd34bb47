package terraform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/model"
	"provisioner/internal/poll"
	"provisioner/internal/progress"
	"provisioner/internal/workdir"
)

// Provision makes whatever is missing, and adopts whatever an earlier run made
// and did not record.
func (b *Backend) Provision(ctx context.Context) error {
	if b.job.Assets == nil || b.job.Description == nil {
		return errors.New("provisioning needs the whole asset directory")
	}
	if err := b.open(ctx, wholeModule); err != nil {
		return err
	}
	if err := b.job.Cloud.Prepare(ctx, b.job.Description); err != nil {
		return err
	}
	return b.withState(ctx, func(ctx context.Context) error {
		err := b.retry(ctx, func(ctx context.Context, observe func(cli.Event)) error {
			return b.findFault(ctx, b.converge(ctx, observe))
		})
		if err != nil {
			return err
		}
		_, found, err := b.look(ctx)
		if err != nil {
			return err
		}
		return errors.Join(b.complete(ctx, found), b.removeSpares(ctx, found))
	})
}

// converge is one attempt.
func (b *Backend) converge(ctx context.Context, observe func(cli.Event)) error {
	recorded, found, err := b.look(ctx)
	if err != nil {
		return err
	}
	if len(recorded.Instances) == 0 && len(found.Found()) == 0 {
		// From nothing, a plan can only create. One run of Terraform does.
		if err := errors.Join(b.createLocalState(), b.writeVariables(ctx, nil)); err != nil {
			return err
		}
		return b.cli.Apply(ctx, "", observe)
	}

	// Terraform would replace what it did not see finish. An import finishes it.
	if err := b.pruneState(recorded, func(i state.Instance) bool { return i.Tainted && found.Has(i.Address) }); err != nil {
		return err
	}
	if found, err = b.settle(ctx, recorded, found); err != nil {
		return err
	}
	if err := b.writeVariables(ctx, found.Unrecorded()); err != nil {
		return err
	}
	changes, err := b.cli.Plan(ctx, planFile)
	if err != nil {
		return err
	}
	if err := b.checkPlan(changes, found); err != nil {
		return err
	}
	// Not only at the end: once the machines run, there may be no further Provision.
	if err := b.complete(ctx, found); err != nil {
		return err
	}
	for _, object := range found.Unrecorded() {
		b.report(object.Address, progress.Adopted)
	}
	return b.cli.Apply(ctx, planFile, observe)
}

// createLocalState chooses the file's mode, which Terraform then keeps.
func (b *Backend) createLocalState() error {
	file, err := os.OpenFile(b.localStatePath(), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// writeVariables comes last before Terraform runs, since the bootstrap
// machine's link to its config expires.
func (b *Backend) writeVariables(ctx context.Context, imports []module.Object) error {
	userData, err := b.job.Cloud.StageBootstrap(ctx, b.job.Description, b.job.Assets.BootstrapIgnition)
	if err != nil {
		return err
	}
	f, err := variableFiles(b.module, b.job.Description, b.job.Assets.MasterIgnition, userData)
	if err != nil {
		return err
	}
	f[importsFile] = nil // in place of the last attempt's
	for _, object := range imports {
		f[importsFile] = fmt.Appendf(f[importsFile], "import {\n  to = %s\n  id = %s\n}\n", object.Address, state.Quote(object.ID))
	}
	return workdir.WriteTree(b.workPath(), f)
}

// checkPlan refuses a plan that harms a control-plane machine or makes a twin.
func (b *Backend) checkPlan(changes []cli.Change, found *module.Matches) error {
	for _, change := range changes {
		if kind, name := b.describe(change.Address); kind.Vital && change.Destroys() && !change.Address.Bootstrap() {
			return model.Refuse("Terraform plans to %s %s %s, which the control plane cannot do without; nothing was changed. "+
				"Restore the assets that the cluster was begun with, or destroy it and begin again", change.Action, kind.Name, name)
		}
	}
	// The recorded object is gone, and another has its name: that one counts.
	superseded := func(i state.Instance) bool {
		return found.Has(i.Address) && slices.Contains(changes, cli.Change{Address: i.Address, Action: "create"})
	}
	if !slices.ContainsFunc(found.Found(), func(o module.Object) bool { return superseded(state.Instance{Address: o.Address}) }) {
		return nil
	}
	recorded, err := b.readState()
	if err != nil {
		return err
	}
	if err := b.pruneState(recorded, superseded); err != nil {
		return err
	}
	return fmt.Errorf("the state and the cloud's listing %w", errDisagree)
}

// DestroyBootstrap deletes what the state records of the bootstrap module.
// The targets depend on the machine, so Terraform deregisters them first.
func (b *Backend) DestroyBootstrap(ctx context.Context) error {
	return b.withState(ctx, func(ctx context.Context) error { return b.retry(ctx, b.deleteBootstrap) })
}

// deleteBootstrap is one attempt.
func (b *Backend) deleteBootstrap(ctx context.Context, observe func(cli.Event)) error {
	recorded, err := b.readState()
	if err != nil || !recorded.Has(func(i state.Instance) bool { return i.Address.Bootstrap() }) {
		return err
	}
	isDisk := func(i state.Instance) bool { return i.Address.Bootstrap() && b.module.Kind(i.Address.Type()).Disk }
	if recorded.Has(isDisk) {
		if err := b.pruneState(recorded, isDisk); err != nil {
			return err
		}
	}
	// With no resources configured, a plan cannot create or revert anything.
	if err := b.narrow(ctx); err != nil {
		return err
	}
	changes, err := b.cli.Plan(ctx, planFile, "module.bootstrap")
	if err != nil {
		return err
	}
	for _, change := range changes {
		if !change.Address.Bootstrap() {
			return fmt.Errorf("removing the bootstrap machine would also %s %s; nothing was changed", change.Action, change.Address)
		}
	}
	return b.cli.Apply(ctx, planFile, observe)
}

const (
	// So many attempts in a row may finish nothing new. The pauses add up to 15 s.
	fruitlessAttempts = 5
	firstPause        = time.Second
)

var errDisagree = errors.New("disagree about what exists")

// retry repeats an attempt for as long as its failures are of a passing kind
// and it gets further now and then.
func (b *Backend) retry(ctx context.Context, attempt func(context.Context, func(cli.Event)) error) error {
	finished, fruitless := map[cli.Change]bool{}, 0
	observe := func(event cli.Event) {
		if event.Step == cli.Finished && !finished[event.Change] {
			finished[event.Change], fruitless = true, 0
		}
		b.reportEvent(event)
	}
	for {
		err := attempt(ctx, observe)
		failure, reported := errors.AsType[*cli.Failure](err)
		if reported && failure.Address != "" {
			kind, name := b.describe(failure.Address)
			failure.Subject = kind.Name + " " + name
		}
		passing := errors.Is(err, errDisagree) || reported && failure.Passing()
		if fruitless++; !passing || fruitless == fruitlessAttempts {
			return err
		}
		b.job.Log.Warn(err.Error() + "; trying again")
		if stopped := poll.Sleep(ctx, firstPause<<(fruitless-1)); stopped != nil {
			return fmt.Errorf("%w, after %w", stopped, err)
		}
	}
}

// describe returns a resource's kind and name. One of a kind goes by the cluster's.
func (b *Backend) describe(address state.Address) (module.Kind, string) {
	kind := b.module.Kind(address.Type())
	kind.Name = cmp.Or(kind.Name, address.Type())
	return kind, cmp.Or(address.Name(), b.job.Identity.InfraID)
}

func (b *Backend) reportEvent(event cli.Event) {
	begun, done := progress.Creating, progress.Created
	if event.Action == "delete" {
		begun, done = progress.Deleting, progress.Deleted
	}
	switch {
	case event.Step == cli.Errored:
		b.report(event.Address, progress.Failed)
	case event.Action == "update":
		// This finishes something that was reported as adopted.
	case event.Step == cli.Started:
		b.report(event.Address, begun)
	default:
		b.report(event.Address, done)
	}
}

// report leaves minor resources to the debug log, which has Terraform's own lines.
func (b *Backend) report(address state.Address, reached progress.State) {
	if kind, name := b.describe(address); !kind.Minor || reached == progress.Failed {
		progress.Resource(b.job.Log, kind.Name, name, reached)
	}
}
