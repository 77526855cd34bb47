package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/clusterwait"
	"provisioner/internal/gather"
	"provisioner/internal/panics"
	"provisioner/stages"
)

// bootstrapView is how the runner sees the cluster start.
type bootstrapView struct {
	*session
	// readOnly is for commands that change nothing.
	readOnly bool
	failFast bool

	// The watch shows how the bootstrap machine fares. It can start before the
	// wait, since that machine may boot minutes before the last resource exists.
	watching    sync.WaitGroup
	cancelWatch context.CancelFunc
	// diagnosed ends under failFast, with the first diagnosis as its cause.
	diagnosed context.Context
}

func (b *bootstrapView) connect() (*clusterwait.Cluster, error) {
	if b.job.Assets != nil {
		return clusterwait.New(b.job.Assets.Kubeconfig, b.job.Description.Generation == cluster.UpTo415)
	}
	kubeconfig, err := assets.ReadFile(b.dir, assets.KubeconfigFile)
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
	b.startWatch(ctx)
	defer b.stopWatch()
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(b.diagnosed, func() { stop(context.Cause(b.diagnosed)) })
	timeouts := clusterwait.Timeouts{API: b.timeouts.API, Bootstrap: b.timeouts.Bootstrap, EtcdMember: b.timeouts.Etcd}
	if err = client.Wait(waiting, timeouts, b.log); err != nil && ctx.Err() == nil {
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

// Diagnose gathers after a failed wait, and logs what it found.
func (b *bootstrapView) Diagnose(ctx context.Context) error {
	b.stopWatch()
	gathered, err := b.gather(ctx, b.job.Cloud, nil, "")
	if gathered != nil {
		if gathered.Diagnosis != nil {
			b.logDiagnosis(gathered.Diagnosis, gathered.Path)
		}
		b.log.Info("the logs are in " + gathered.Path)
	}
	return err
}

// startWatch does nothing if the watch has been started.
func (b *bootstrapView) startWatch(ctx context.Context) {
	if b.cancelWatch != nil {
		return
	}
	var fail context.CancelCauseFunc
	b.diagnosed, fail = context.WithCancelCause(context.Background())
	ctx, b.cancelWatch = context.WithCancel(ctx)
	b.watching.Go(func() {
		// A panic here would end the process before the runner has collected state.
		if err := panics.Catch(func() error { return b.watch(ctx, fail) }); err != nil {
			b.log.Warn("the bootstrap machine cannot be watched: " + err.Error())
		}
	})
}

func (b *bootstrapView) watch(ctx context.Context, fail func(error)) error {
	sources, err := b.evidenceSources(ctx, b.job.Cloud)
	if err != nil {
		return err
	}
	defer sources.Dialer.Close()
	sources.Watch(ctx, gather.WatchInterval, func(report *Diagnosis) {
		b.logDiagnosis(report, "")
		if b.failFast {
			fail(errors.New(report.Finding.Headline()))
			b.cancelWatch()
		} else {
			b.log.Info("still waiting, since machines retry and may recover; --fail-fast would stop at this")
		}
	})
	return nil
}

func (b *bootstrapView) stopWatch() {
	if b.cancelWatch != nil {
		b.cancelWatch()
		b.watching.Wait()
	}
}

// logDiagnosis emits an event of its own kind, with the fields that a script
// would branch on. The bundle is empty for a diagnosis made during the wait.
func (s *session) logDiagnosis(report *Diagnosis, bundle string) {
	fields := []any{"event", EventDiagnosis}
	if bundle != "" {
		fields = append(fields, "bundle", bundle)
	}
	if f := report.Finding; f != nil {
		fields = append(fields, "cause", f.Cause, "subject", f.Subject, "unit", f.Unit, "stage", f.Stage)
	}
	s.log.Warn(strings.TrimSpace(report.String()), fields...)
}
