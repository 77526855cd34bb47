// Package capi builds a cluster through Cluster API, on a management plane of
// its own or on an existing one.
package capi

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/kube"
	"provisioner/internal/management"
	"provisioner/internal/tools"
)

// Name is the backend's name, in flags and in collected state.
const Name = "capi"

// DefaultTimeout is the limit of each wait for the controllers.
const DefaultTimeout = 30 * time.Minute

// Options are the user's choices. The zero value runs a plane of our own.
type Options struct {
	Programs management.Programs
	// Kubeconfig is the path by which to reach an existing management cluster.
	// Once Provision has used one, the job's DataDir remembers it.
	Kubeconfig string
	Timeout    time.Duration
}

// Backend implements backends.Backend. It is not safe for concurrent use.
type Backend struct {
	job         cloud.Job
	platform    Platform
	workarounds Workarounds
	kinds       Kinds
	options     Options
	store       *tools.Store

	// These are set by locate and connected.
	namespace string
	client    *kube.Client
	plane     *management.Plane // nil on an existing management cluster
	// server is the address of an existing management cluster.
	server string
	// reported holds the resources that Provision has shown. It is nil otherwise.
	reported map[string]bool

	// These are set by Lock, on an existing management cluster.
	holder string
	lost   func(error)
	lease  *kube.Lease
	// unwatch keeps the Lease's release from passing for its loss.
	unwatch func() bool
}

var _ interface {
	backends.Backend
	backends.Preflighter
	backends.Releaser
	backends.Sharer
} = (*Backend)(nil)

// New returns a backend. It starts nothing and reads nothing.
func New(job cloud.Job, platform Platform, options Options) *Backend {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	workarounds, ok := platform.(Workarounds)
	if !ok {
		workarounds = noWorkarounds{}
	}
	return &Backend{
		job: job, platform: platform, workarounds: workarounds, kinds: platform.Kinds(),
		options: options, store: tools.NewStore(job.Log),
	}
}

// Preflight installs the programs that a plane of our own needs, or checks
// that an existing one can build this cluster.
func (b *Backend) Preflight(ctx context.Context) error {
	if err := b.workarounds.CheckDescription(); err != nil {
		return &backends.ConfigError{Err: err}
	}
	if err := b.connectExternal(); err != nil {
		return err
	}
	if b.external() {
		return b.checkManagementCluster(ctx)
	}
	if _, err := b.options.Programs.Ensure(ctx, b.store); err != nil {
		return err
	}
	_, _, err := b.providers(ctx)
	return err
}

// Close stops our own plane. An existing management cluster is only unlocked.
func (b *Backend) Close() error {
	b.unlock()
	if b.plane != nil {
		b.plane.Stop()
	}
	return nil
}

func (b *Backend) external() bool { return b.options.Kubeconfig != "" }

func (b *Backend) planeDir() string { return filepath.Join(b.job.DataDir, "management") }

// connected lets work reach the API server, but starts no controller. If our own
// plane dies, work's context ends, and the reason replaces the errors that follow.
func (b *Backend) connected(ctx context.Context, work func(context.Context, records) error) error {
	if err := b.connectExternal(); err != nil {
		return err
	}
	if !b.external() {
		if err := b.startPlane(ctx); err != nil {
			return err
		}
		var unbind context.CancelFunc
		ctx, unbind = b.plane.Bind(ctx)
		defer unbind()
	}
	r, err := b.read(ctx)
	if err == nil {
		err = work(ctx, r)
	}
	if cause := context.Cause(ctx); errors.Is(err, context.Canceled) && cause != nil && !errors.Is(err, cause) {
		return cause
	}
	return err
}

// withRecords is connected for a stage that has no use for an empty plane.
func (b *Backend) withRecords(ctx context.Context, work func(context.Context, records) error) error {
	if err := b.locate(); err != nil {
		return err
	}
	if !b.external() && !management.HasData(b.planeDir()) {
		return backends.ErrNoData
	}
	return b.connected(ctx, work)
}

// startPlane keeps a plane that works.
func (b *Backend) startPlane(ctx context.Context) error {
	if b.plane != nil {
		if b.plane.Err() == nil {
			return nil
		}
		b.plane.Stop()
	}
	programs, err := b.options.Programs.Ensure(ctx, b.store)
	if err != nil {
		return err
	}
	plane, err := management.Start(ctx, management.Config{Dir: b.planeDir(), Programs: programs, Log: b.job.Log, Secrets: b.job.Secrets})
	if err != nil {
		return err
	}
	b.plane, b.client = plane, plane.Client
	return nil
}

func (b *Backend) providers(ctx context.Context) (core, infrastructure management.Provider, err error) {
	if core, err = management.Core().Provider(ctx, b.store); err == nil {
		infrastructure, err = b.platform.Provider(ctx, b.store)
	}
	return core, infrastructure, err
}

// startControllers has no work on an existing management cluster.
func (b *Backend) startControllers(ctx context.Context) error {
	if b.external() {
		return nil
	}
	core, infrastructure, err := b.providers(ctx)
	if err != nil {
		return err
	}
	login, err := b.job.Cloud.ChildEnv(ctx)
	if err != nil {
		return err
	}
	core.HideEnv = []string{"AWS_", "OS_"}
	infrastructure.HideEnv, infrastructure.Env = core.HideEnv, append(infrastructure.Env, login...)
	return b.plane.Install(ctx, core, infrastructure)
}
