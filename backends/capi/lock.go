package capi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/progress"
)

const leaseName = "provisioner"

var errLockLost = errors.New("lost the cluster's lock, since the management cluster did not let us renew it; " +
	"nothing was undone, so see that it answers and run the same command again")

// lock keeps other directories' commands off a cluster of an existing management
// cluster, until Close. The context that it returns ends if the lock is lost.
func (b *Backend) lock(ctx context.Context) (context.Context, context.CancelFunc, error) {
	if !b.external() {
		return ctx, func() {}, nil
	}
	b.mu.Lock()
	lease := b.lease
	b.mu.Unlock()
	if lease == nil || lease.Held().Err() != nil {
		var err error
		if lease, err = b.takeLease(ctx); err != nil {
			return nil, nil, err
		}
		b.mu.Lock()
		b.lease = lease
		b.mu.Unlock()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(lease.Held(), func() { cancel(errLockLost) })
	return ctx, func() {
		unbind()
		cancel(nil)
	}, nil
}

// takeLease acts in the name of the directory, which has a lock of its own. A
// Lease in that name is therefore a dead run's, and is ours at once.
func (b *Backend) takeLease(ctx context.Context) (*kube.Lease, error) {
	host, hostErr := os.Hostname()
	dir, dirErr := filepath.Abs(b.job.DataDir)
	if err := errors.Join(hostErr, dirErr); err != nil {
		return nil, fmt.Errorf("name this directory for the cluster's lock: %w", err)
	}
	wait := progress.StartWait(b.job.Log, "the cluster's lock")
	defer wait.End()
	lease, err := b.client.TakeLease(ctx, b.namespace, leaseName, host+":"+dir)
	if held, ok := errors.AsType[*kube.HeldError](err); ok {
		return nil, &backends.ConfigError{Err: fmt.Errorf(
			"another command is at work on cluster %s, from %s; run this one again when it has ended, or %.0f seconds after it was killed",
			b.infraID(), held.Holder, kube.LeaseDuration.Seconds())}
	} else if err != nil {
		return nil, fmt.Errorf("lock the cluster in the management cluster: %w", err)
	}
	return lease, nil
}

func (b *Backend) unlock() {
	b.mu.Lock()
	lease := b.lease
	b.lease = nil
	b.mu.Unlock()
	if lease == nil {
		return
	}
	if err := lease.Release(); err != nil {
		b.job.Log.Warn("the cluster's lock was not released, and will lapse: " + err.Error())
	}
}
