package capi

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/parallel"
	"provisioner/internal/poll"
	"provisioner/internal/progress"
)

const (
	firstNudge   = 250 * time.Millisecond
	longestNudge = 5 * time.Second
)

// DestroyBootstrap deletes the bootstrap Machine, which its provider takes out
// of the load balancers before it ends it.
func (b *Backend) DestroyBootstrap(ctx context.Context) error {
	return b.withRecords(ctx, func(ctx context.Context, r records) error {
		if r.cluster == nil {
			return backends.ErrNoData
		}
		if err := r.checkNotSuspended(); err != nil {
			return err
		}
		if err := b.removeBootstrapMachine(ctx, r); err != nil {
			return err
		}
		secrets := []*Object{b.ref(secretKind, b.bootstrapName())}
		// The provider has no more use for our credentials, and a Provision would write them afresh.
		if r.infraCluster != nil && identityOf(r.infraCluster) == nil {
			if name := kube.String(r.infraCluster.Object, "spec", "identityRef", "name"); name != "" {
				secrets = append(secrets, b.ref(secretKind, name))
			}
		}
		return b.client.Delete(ctx, secrets...)
	})
}

func (b *Backend) removeBootstrapMachine(ctx context.Context, r records) error {
	infra := named(r.infraMachines, b.bootstrapName())
	if infra == nil && named(r.machines, b.bootstrapName()) == nil {
		return nil
	}
	// The identity may have been narrowed since the namespace was made.
	if err := b.ensureNamespace(ctx); err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	// After a Provision that failed, the controllers would go on building.
	if err := b.handOver(ctx, r); err != nil {
		return err
	}
	if err := b.forgetProblems(ctx, present(infra, nil)); err != nil {
		return err
	}
	return b.deleteBootstrap(ctx)
}

func (b *Backend) deleteBootstrap(ctx context.Context) error {
	name := b.bootstrapName()
	infra := b.ref(b.kinds.Machine, name)
	progress.Resource(b.job.Log, "machine", name, progress.Deleting)
	// The deletion is on record before a controller starts, so that none launches
	// a machine that was only asked for.
	if err := b.client.Delete(ctx, infra, b.ref(machineKind, name)); err != nil {
		return err
	}
	if err := b.startControllers(ctx); err != nil {
		return err
	}

	// The AWS controller otherwise looks only once a minute whether an instance has ended.
	nudging, ctx := parallel.WithContext(ctx)
	defer func() { _ = nudging.Wait() }() // a panic in it is the context's cause
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nudging.Go(func() error {
		for pause := firstNudge; poll.Sleep(ctx, pause) == nil; pause = min(pause*3/2, longestNudge) {
			b.nudge(ctx, infra)
		}
		return nil
	})
	_, err := b.follow(ctx, "the bootstrap machine to go", func(r records) string {
		if o := cmp.Or(named(r.infraMachines, name), named(r.machines, name)); o != nil {
			return kube.Name(o) + " is being deleted"
		}
		return ""
	})
	if err == nil {
		progress.Resource(b.job.Log, "machine", name, progress.Deleted)
	}
	return err
}
