package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"provisioner/internal/parallel"
)

const (
	// LeaseDuration is how long a Lease stays its holder's without a renewal.
	LeaseDuration = time.Minute
	// A holder that is cut off stops before anyone else can begin.
	renewDeadline  = 45 * time.Second
	renewEvery     = 2 * time.Second
	takeTimeout    = LeaseDuration + 15*time.Second
	releaseTimeout = 5 * time.Second
)

type HeldError struct{ Holder string }

func (e *HeldError) Error() string { return "it is held by " + e.Holder }

// Lease is a lock in an API server, which is renewed until it is released.
type Lease struct {
	lock *resourcelock.LeaseLock
	stop context.CancelFunc
	// held ends once nothing renews the Lease any more.
	held context.Context
}

// TakeLease takes a Lease at once if it is free or already in holder's name, and
// after LeaseDuration if another holder has stopped renewing it.
func (c *Client) TakeLease(ctx context.Context, namespace, name, holder string) (*Lease, error) {
	// The elector would make it too, but only logs why it cannot.
	if err := c.Ensure(ctx, Ref(coordinationv1.SchemeGroupVersion.WithKind("Lease"), namespace, name)); err != nil {
		return nil, err
	}
	return takeLease(ctx, c.leases, metav1.ObjectMeta{Namespace: namespace, Name: name}, holder)
}

func takeLease(ctx context.Context, client coordination.LeasesGetter, lease metav1.ObjectMeta, holder string) (*Lease, error) {
	lock := &resourcelock.LeaseLock{LeaseMeta: lease, Client: client, LockConfig: resourcelock.ResourceLockConfig{Identity: holder}}
	ctx, cancel := context.WithTimeoutCause(ctx, takeTimeout, fmt.Errorf("not done in %s; check the right to update it", takeTimeout))
	defer cancel()
	found, _, err := lock.Get(ctx)
	if err != nil {
		return nil, fmt.Errorf("read Lease %s: %w", lease.Name, err)
	}
	// Waiting for a live holder would end in acting on what we saw before it did.
	// Our clock is trusted only to refuse: the elector times a lapse itself.
	if other := found.HolderIdentity; other != "" && other != holder && time.Since(found.RenewTime.Time) < LeaseDuration {
		return nil, &HeldError{other}
	}

	taken := make(chan struct{})
	held, lose := context.WithCancel(context.WithoutCancel(ctx))
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: LeaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewEvery,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(taken) }, OnStoppedLeading: lose},
	})
	if err != nil {
		lose()
		return nil, err
	}
	renewing, stop := context.WithCancel(held)
	l := &Lease{lock: lock, stop: stop, held: held}
	parallel.Go(func() { elector.Run(renewing) }, func(error) { lose() })
	select {
	case <-taken:
		return l, nil
	case <-ctx.Done():
		_ = l.Release() // it may have been taken just now, and lapses if this fails
		if other := elector.GetLeader(); other != "" && other != holder && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, &HeldError{other}
		}
		return nil, fmt.Errorf("take Lease %s: %w", lease.Name, context.Cause(ctx))
	}
}

// Held returns a context that ends when the Lease is lost or released.
func (l *Lease) Held() context.Context { return l.held }

// Release deletes the Lease, unless someone else has taken it meanwhile.
func (l *Lease) Release() error {
	l.stop()
	<-l.held.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.held), releaseTimeout)
	defer cancel()
	leases := l.lock.Client.Leases(l.lock.LeaseMeta.Namespace)
	stored, err := leases.Get(ctx, l.lock.LeaseMeta.Name, metav1.GetOptions{})
	if err == nil && resourcelock.LeaseSpecToLeaderElectionRecord(&stored.Spec).HolderIdentity == l.lock.Identity() {
		err = leases.Delete(ctx, stored.Name, *metav1.NewRVDeletionPrecondition(stored.ResourceVersion))
	}
	return ignoreNotFound(err)
}
