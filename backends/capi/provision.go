package capi

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"provisioner/internal/kube"
	"provisioner/internal/parallel"
)

// Provision makes the objects that are missing, and follows the controllers
// until every machine runs.
func (b *Backend) Provision(ctx context.Context) error {
	if err := b.remember(); err != nil {
		return err
	}
	if b.external() && b.lease == nil {
		// The lock lives in the namespace, which Lock did not find.
		if err := b.ensureNamespace(ctx); err != nil {
			return err
		}
		if err := b.takeLease(ctx); err != nil {
			return err
		}
	}
	b.reported = map[string]bool{}
	defer func() { b.reported = nil }()
	ctx, prepared, stop := b.prepareCloud(ctx)
	defer stop()
	ctx, disconnect, err := b.connect(ctx)
	if err != nil {
		return err
	}
	defer disconnect()
	if err := b.begin(ctx, prepared); err != nil {
		return explain(ctx, err)
	}
	if err := b.makeCluster(ctx); err != nil {
		return explain(ctx, err)
	}
	return explain(ctx, b.makeMachines(ctx))
}

// prepareCloud runs Cloud.Prepare while the plane starts.
func (b *Backend) prepareCloud(ctx context.Context) (_ context.Context, wait func() error, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var group parallel.Group
	group.Go(func() error { return b.job.Cloud.Prepare(ctx, b.job.Description) })
	return ctx, group.Wait, func() {
		cancel()
		_ = group.Wait() // reported through wait
	}
}

// explain puts the plane's death in place of the errors that it causes.
func explain(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); errors.Is(err, context.Canceled) && cause != nil && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// begin ends with the controllers running. They start at once if they have
// nothing to act on, and otherwise once an earlier run's objects are fit for it.
func (b *Backend) begin(ctx context.Context, prepared func() error) error {
	earlier, err := b.read(ctx)
	if err != nil {
		return err
	}
	if err := earlier.checkNotSuspended(); err != nil {
		return err
	}
	fresh := len(earlier.all()) == 0
	group, groupCtx := parallel.WithContext(ctx)
	if fresh {
		group.Go(func() error { return b.startControllers(groupCtx) })
	}
	group.Go(func() error {
		if err := prepared(); err != nil {
			return err
		}
		if completer, ok := b.platform.(Completer); ok {
			return completer.BeforeCluster(groupCtx, earlier.infraCluster)
		}
		return nil
	})
	if err := group.Wait(); err != nil || fresh {
		return err
	}
	return b.resume(ctx, earlier)
}

func (b *Backend) makeCluster(ctx context.Context) error {
	manifests, err := b.platform.Render()
	if err != nil {
		return err
	}
	if err := b.ensureNamespace(ctx); err != nil {
		return err
	}
	if err := b.applyAll(ctx, b.secrets(manifests)); err != nil {
		return err
	}
	if err := b.recordOriginals(ctx, manifests.Cluster); err != nil {
		return err
	}
	if err := b.ensureAll(ctx, slices.Concat(manifests.Shared, b.clusterObjects(manifests))); err != nil {
		return err
	}
	seen, err := b.follow(ctx, "the cluster's network", func(r records) []string {
		switch {
		case !provisioned(r.infraCluster):
			return []string{describeWait(r.infraCluster)}
		case r.cluster == nil || !kube.Bool(r.cluster.Object, "status", "initialization", "infrastructureProvisioned"):
			return []string{"the core controller has yet to see that it is ready"}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := b.checkOwner(ctx, seen.infraCluster); err != nil {
		return err
	}
	if completer, ok := b.platform.(Completer); ok {
		return completer.BeforeMachines(ctx, seen.infraCluster)
	}
	return nil
}

func (b *Backend) makeMachines(ctx context.Context) error {
	manifests, err := b.platform.Render()
	if err != nil {
		return err
	}
	group, groupCtx := parallel.WithContext(ctx)
	group.Go(func() error { return b.makeBootstrap(groupCtx, manifests.Bootstrap) })
	group.Go(func() error { return b.makeControlPlane(groupCtx, manifests) })
	var seen records
	group.Go(func() (err error) {
		seen, err = b.follow(groupCtx, "the machines", func(r records) []string {
			return b.pendingMachines(r, append([]MachineManifest{manifests.Bootstrap}, manifests.ControlPlane...))
		})
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if completer, ok := b.platform.(Completer); ok {
		if err := completer.AfterMachines(ctx, seen.infraCluster, seen.infraMachines); err != nil {
			return err
		}
	}
	if err := b.handOver(ctx, seen); err != nil {
		return err
	}
	return b.awaitPaused(ctx)
}

func (b *Backend) makeBootstrap(ctx context.Context, manifest MachineManifest) error {
	stored, err := b.client.Get(ctx, b.own(manifest.Object))
	if err != nil {
		return err
	}
	if !launched(stored) {
		if err := b.stageBootstrap(ctx); err != nil {
			return err
		}
	}
	return b.ensureAll(ctx, b.machineObjects(manifest))
}

func (b *Backend) makeControlPlane(ctx context.Context, manifests *Manifests) error {
	if gate, ok := b.platform.(ControlPlaneGate); ok {
		if err := gate.BeforeControlPlane(ctx); err != nil {
			return err
		}
	}
	if err := b.applyAll(ctx, b.secrets(manifests)); err != nil {
		return err
	}
	for _, machine := range manifests.ControlPlane {
		if err := b.ensureAll(ctx, b.machineObjects(machine)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) stageBootstrap(ctx context.Context) error {
	userData, err := b.job.Cloud.StageBootstrap(ctx, b.job.Description, b.job.Assets.BootstrapIgnition)
	if err != nil {
		return err
	}
	return b.client.Apply(ctx, b.userDataSecret(b.bootstrapName(), userData))
}

func (b *Backend) pendingMachines(r records, wanted []MachineManifest) []string {
	var unlaunched, starting []string
	for _, manifest := range wanted {
		name := manifest.Object.GetName()
		machine, infra := named(r.machines, name), named(r.infraMachines, name)
		switch short := strings.TrimPrefix(name, b.infraID()+"-"); {
		case !launched(infra):
			unlaunched = append(unlaunched, short)
		case !provisioned(infra) || !b.finished(infra) || machine == nil ||
			!slices.Contains([]string{"Provisioned", "Running"}, kube.String(machine.Object, "status", "phase")):
			starting = append(starting, short)
		}
	}
	var pending []string
	if unlaunched != nil {
		pending = append(pending, "not launched: "+strings.Join(unlaunched, ", "))
	}
	if starting != nil {
		pending = append(pending, "starting: "+strings.Join(starting, ", "))
	}
	return pending
}

// finished reports whether a machine that its provider calls ready truly is.
func (b *Backend) finished(infraMachine *Object) bool {
	judge, judged := b.platform.(MachineJudge)
	return len(kube.Items(infraMachine.Object, "status", "addresses")) > 0 && (!judged || judge.Finished(infraMachine))
}

// handOver pauses what now belongs to the running cluster, whose changes the
// provider would revert. Pausing the Cluster would also hold the bootstrap
// Machine's deletion.
func (b *Backend) handOver(ctx context.Context, r records) error {
	for _, o := range r.infrastructure() {
		if o.GetName() == b.bootstrapName() || paused(o) {
			continue
		}
		if err := b.client.Annotate(ctx, o, pausedAnnotation, ""); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) ensureAll(ctx context.Context, objects []*Object) error {
	for _, o := range objects {
		if err := b.client.Ensure(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) applyAll(ctx context.Context, objects []*Object) error {
	for _, o := range objects {
		if err := b.client.Apply(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

func now() string { return time.Now().UTC().Format(time.RFC3339Nano) }
