package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/clusterwait"
	"provisioner/internal/parallel"
	"provisioner/stages"
)

// bootstrapView is how the runner sees the cluster start.
type bootstrapView struct {
	*session
	// watch is set by apply, the one command that waits.
	watch *bootstrapWatch
	// readOnly is for plan, which changes nothing.
	readOnly bool
}

func (b *bootstrapView) connect() (*clusterwait.Cluster, error) {
	if b.job.Assets != nil {
		return clusterwait.New(b.job.Assets.Kubeconfig, b.job.Description.Generation == cluster.UpTo415)
	}
	kubeconfig, err := assets.ReadFile(b.dir, "auth/kubeconfig")
	if err != nil {
		return nil, err
	}
	return clusterwait.New(kubeconfig, false)
}

func (b *bootstrapView) Wait(ctx context.Context) error {
	client, err := b.connect()
	if err != nil {
		return err
	}
	client.OnAPIUp = b.revokeAccess
	waiting, stop := context.WithCancelCause(ctx)
	var watching parallel.Group
	watching.Go(func() error {
		stop(b.watch.await(waiting))
		return nil
	})
	err = client.Wait(waiting, clusterwait.Timeouts{API: b.timeouts.API, Bootstrap: b.timeouts.Bootstrap, EtcdMember: b.timeouts.Etcd}, b.log)
	stop(nil)
	err = errors.Join(err, watching.Wait())
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w; the bootstrap machine was kept", err)
	}
	return err
}

func (b *bootstrapView) Complete(ctx context.Context) (bool, error) {
	complete, err := b.ask(ctx)
	if _, answered := errors.AsType[clusterwait.NotYet](err); err != nil && !answered {
		err = fmt.Errorf("%w: %w", stages.ErrCannotTell, err)
	}
	return complete, err
}

func (b *bootstrapView) ask(ctx context.Context) (bool, error) {
	// Looking up the API's name before it exists would make resolvers remember
	// that it does not, for many minutes.
	machines, err := b.job.Cloud.Machines(ctx)
	if err != nil {
		return false, err
	}
	if !slices.ContainsFunc(machines, func(m backends.Machine) bool { return m.Role == backends.RoleControlPlane }) {
		return false, clusterwait.NotYet("the cluster has no control-plane machine")
	}
	client, err := b.connect()
	if err != nil {
		return false, err
	}
	complete, err := client.Complete(ctx)
	if complete && !b.readOnly {
		b.revokeAccess(ctx)
	}
	return complete, err
}

// revokeAccess is for a bootstrap machine that has evidently fetched its config.
func (b *bootstrapView) revokeAccess(ctx context.Context) {
	if err := b.job.Cloud.RevokeBootstrapAccess(ctx); err != nil && ctx.Err() == nil {
		b.log.Warn("the bootstrap machine keeps its access to the cloud until it is removed: " + err.Error())
	}
}

func (b *bootstrapView) Diagnose(ctx context.Context) error {
	b.watch.stop()
	return b.diagnose(ctx)
}
