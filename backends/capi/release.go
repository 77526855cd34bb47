package capi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"provisioner/internal/kube"
	"provisioner/internal/management"
	"provisioner/internal/model"
)

// A controller may be in the middle of waiting for a gateway or load balancer.
const pauseTimeout = 10 * time.Minute

// Suspend pauses the cluster in an existing management cluster, and waits until
// its provider has let go. A plane of our own is not running, so needs nothing.
func (b *Backend) Suspend(ctx context.Context) error {
	r, found, err := b.readExternal(ctx)
	if !found || len(r.all()) == 0 {
		return err
	}
	// The sweep would find nothing, and Forget drop the only record of it all.
	if err := b.checkOwner(ctx, r.infraCluster); err != nil {
		return err
	}
	if r.cluster != nil {
		if err := b.client.Patch(ctx, r.cluster, kube.Fields{"spec": kube.Fields{"paused": true}}); err != nil {
			return err
		}
	}
	if err := b.client.Annotate(ctx, kube.Fields{pausedAnnotation: ""}, r.infrastructure()...); err != nil {
		return err
	}
	return b.awaitPaused(ctx)
}

// checkNotSuspended spares a stage the wait for controllers that will not act.
func (r records) checkNotSuspended() error {
	if r.cluster == nil || !kube.Bool(r.cluster.Object, "spec", "paused") {
		return nil
	}
	return model.Refuse("the %s is paused, as a destroy that did not finish leaves it; run `provisioner destroy` again",
		kube.Name(r.cluster))
}

// awaitPaused waits until the provider has seen each pause, which it does only
// after the work that it is in the middle of. It then undoes what the provider
// did to resources that are not the cluster's.
func (b *Backend) awaitPaused(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pauseTimeout, errors.New("its controller seems not to run"))
	defer cancel()
	seen, err := b.follow(ctx, "the provider to let go", func(r records) string {
		for _, o := range r.infrastructure() {
			// One that has no such condition was never taken up.
			if paused(o) && kube.Condition(o, "Paused") == "False" && len(o.GetOwnerReferences()) > 0 {
				return "it is still at work on the " + o.GetKind()
			}
		}
		return ""
	})
	if err != nil {
		return err
	}
	return b.restoreOriginals(ctx, seen.infraCluster)
}

// Forget removes the cluster's objects and namespace from an existing management
// cluster. Identities stay, since other clusters share them.
func (b *Backend) Forget(ctx context.Context) error {
	r, found, err := b.readExternal(ctx)
	if !found {
		return err
	}
	secrets, err := b.client.List(ctx, secretKind, b.namespace, clusterNameLabel+"="+b.infraID())
	if err != nil {
		return err
	}
	// The Cluster goes last, since it is what keeps the rest paused.
	for _, o := range slices.Concat(r.infraMachines, r.machines, present(r.infraCluster, secrets), present(r.cluster, nil)) {
		// In this order, no controller can put its finalizer back.
		if err := b.client.Delete(ctx, o); err != nil {
			return err
		}
		if err := b.client.Patch(ctx, o, kube.Fields{"metadata": kube.Fields{"finalizers": nil}}); err != nil {
			return err
		}
	}
	b.unlock()
	if err := management.DeleteNamespace(ctx, b.client, b.namespace); err != nil {
		return fmt.Errorf("the cluster is gone, but its namespace in the management cluster is not: %w", err)
	}
	return nil
}

func (b *Backend) readExternal(ctx context.Context) (_ records, found bool, _ error) {
	if err := b.connectExternal(); err != nil || !b.external() {
		return records{}, false, err
	}
	r, err := b.read(ctx)
	if err != nil {
		return r, false, fmt.Errorf("reach the management cluster of %s, whose controllers could rebuild the cluster: %w; "+
			"if it is gone for good, use `provisioner destroy --infra-id %s --without-management-cluster`", b.options.Kubeconfig, err, b.infraID())
	}
	return r, true, nil
}

// restoreAnnotation holds the record of RecordOriginals, where any machine finds it.
const restoreAnnotation = "provisioner/restore"

// recordOriginals annotates the provider's cluster before it is made. The
// provider on a plane of our own is told to leave others' resources alone.
func (b *Backend) recordOriginals(ctx context.Context, infraCluster *Object) error {
	if !b.external() {
		return nil
	}
	record, err := b.workarounds.RecordOriginals(ctx)
	if record != "" {
		infraCluster.SetAnnotations(labels.Merge(infraCluster.GetAnnotations(), labels.Set{restoreAnnotation: record}))
	}
	return err
}

// restoreOriginals is for a provider that has let go. It drops the record, so
// that what the owners change later stays changed.
func (b *Backend) restoreOriginals(ctx context.Context, infraCluster *Object) error {
	if infraCluster == nil || infraCluster.GetAnnotations()[restoreAnnotation] == "" {
		return nil
	}
	if err := b.workarounds.RestoreOriginals(ctx, infraCluster.GetAnnotations()[restoreAnnotation]); err != nil {
		// This must hold up neither a cluster that works nor its removal.
		b.job.Log.Warn(err.Error())
		return ctx.Err()
	}
	return b.client.Annotate(ctx, kube.Fields{restoreAnnotation: nil}, infraCluster)
}
