package capi

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/parallel"
	"provisioner/internal/progress"
)

const (
	firstNudge   = 250 * time.Millisecond
	longestNudge = 5 * time.Second
)

// DestroyBootstrap deletes the bootstrap Machine, which its provider takes out
// of the load balancers before it ends it.
func (b *Backend) DestroyBootstrap(ctx context.Context) error {
	ctx, disconnect, err := b.connectToRecords(ctx)
	if err != nil {
		return err
	}
	defer disconnect()
	r, err := b.read(ctx)
	if err != nil {
		return explain(ctx, err)
	}
	if r.cluster == nil {
		return backends.ErrNoData
	}
	if err := r.checkNotSuspended(); err != nil {
		return err
	}
	if named(r.machines, b.bootstrapName()) != nil || named(r.infraMachines, b.bootstrapName()) != nil {
		// The identity may have been narrowed since the namespace was made.
		if err := b.ensureNamespace(ctx); err != nil && !apierrors.IsForbidden(err) {
			return explain(ctx, err)
		}
		// After a Provision that failed, the controllers would go on building.
		if err := b.handOver(ctx, r); err != nil {
			return explain(ctx, err)
		}
		if infra := named(r.infraMachines, b.bootstrapName()); infra != nil {
			if err := b.forgetProblems(ctx, infra); err != nil {
				return explain(ctx, err)
			}
		}
		if err := b.deleteBootstrap(ctx); err != nil {
			return explain(ctx, err)
		}
	}
	if err := b.client.Delete(ctx, b.ref(secretKind, b.bootstrapName())); err != nil {
		return explain(ctx, err)
	}
	return explain(ctx, b.withdrawCredentials(ctx, r.infraCluster))
}

// withdrawCredentials deletes the Secret by which the provider logs in as us.
// The provider has no more work, and a Provision would write it afresh.
func (b *Backend) withdrawCredentials(ctx context.Context, infraCluster *Object) error {
	if infraCluster == nil || identityOf(infraCluster) != nil {
		return nil
	}
	if name := kube.String(infraCluster.Object, "spec", "identityRef", "name"); name != "" {
		return b.client.Delete(ctx, b.ref(secretKind, name))
	}
	return nil
}

func (b *Backend) deleteBootstrap(ctx context.Context) error {
	name, kinds := b.bootstrapName(), b.platform.Kinds()
	progress.Resource(b.job.Log, "machine", name, progress.Deleting)
	// The deletion is on record before a controller starts, so that none launches
	// a machine that was only asked for.
	for _, o := range []*Object{b.ref(kinds.Machine, name), b.ref(machineKind, name)} {
		if err := b.client.Delete(ctx, o); err != nil {
			return err
		}
	}
	if err := b.startControllers(ctx); err != nil {
		return err
	}

	nudging, ctx := parallel.WithContext(ctx)
	defer func() { _ = nudging.Wait() }() // a panic in it is the context's cause
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	nudging.Go(func() error {
		b.keepNudging(ctx, b.ref(kinds.Machine, name))
		return nil
	})
	_, err := b.follow(ctx, "the bootstrap machine to go", func(r records) []string {
		for _, o := range []*Object{named(r.infraMachines, name), named(r.machines, name)} {
			if o != nil {
				return []string{kube.Name(o) + " is being deleted"}
			}
		}
		return nil
	})
	if err == nil {
		progress.Resource(b.job.Log, "machine", name, progress.Deleted)
	}
	return err
}

// keepNudging is for the AWS controller, which otherwise looks only once a
// minute whether an instance has ended.
func (b *Backend) keepNudging(ctx context.Context, o *Object) {
	for pause := firstNudge; ; pause = min(pause*3/2, longestNudge) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			b.nudge(ctx, o)
		}
	}
}
