package capi

import (
	"context"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/model"
	"provisioner/internal/progress"
)

const leaseName = "provisioner"

var errLockLost = errors.New("lost the cluster's lock, since the management cluster did not let us renew it; " +
	"see that it answers and run the same command again")

// Place is the address of an existing management cluster.
func (b *Backend) Place() (string, error) {
	if err := b.locate(); err != nil || !b.external() {
		return "", err
	}
	if err := b.connectExternal(); err != nil {
		return "", err
	}
	return b.server, nil
}

// Lock takes the cluster's Lease in an existing management cluster. Nobody can
// lock a namespace that is missing or going: Provision locks the one that it makes.
func (b *Backend) Lock(ctx context.Context, directory string, lost func(error)) error {
	if place, err := b.Place(); err != nil || place == "" {
		return err
	}
	host, _ := os.Hostname() // it is only for people
	b.holder, b.lost = fmt.Sprintf("%s:%s (%s)", host, b.job.DataDir, directory), lost
	err := b.takeLease(ctx)
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

// takeLease acts in the name of the directory, which has a lock of its own. A
// Lease in that name is therefore a dead run's, and is ours at once.
func (b *Backend) takeLease(ctx context.Context) error {
	wait := progress.StartWait(b.job.Log, "the cluster's lock")
	defer wait.End()
	lease, err := b.client.TakeLease(ctx, b.namespace, leaseName, b.holder)
	if held, ok := errors.AsType[*kube.HeldError](err); ok {
		return model.Refuse("%w, from %s; run this one again when it has ended, or %.0f seconds after it was killed",
			backends.ErrLocked, held.Holder, kube.LeaseDuration.Seconds())
	} else if err != nil {
		return fmt.Errorf("lock the cluster in the management cluster: %w", err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lease, b.unwatch = lease, context.AfterFunc(lease.Held(), func() { b.lost(errLockLost) })
	return nil
}

func (b *Backend) unlock() {
	b.mu.Lock()
	lease := b.lease
	b.lease = nil
	b.mu.Unlock()
	if lease == nil {
		return
	}
	b.unwatch()
	if err := lease.Release(); err != nil {
		b.job.Log.Warn("the cluster's lock was not released, and will lapse: " + err.Error())
	}
}
