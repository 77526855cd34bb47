// Package terraform is the backend that builds a cluster with Terraform or
// OpenTofu, from the modules in package provisioner/terraform.
package terraform

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/awsmodule"
	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/openstackmodule"
	"provisioner/internal/cloud"
)

// Options are the user's choices. The zero value is the default of each.
type Options struct {
	// Program is the terraform or tofu to run.
	Program string
	// Mirror is the base URL of a mirror of Terraform's releases.
	Mirror string

	// StateBackend is the type of a Terraform backend that keeps the state, and
	// StateConfig is its settings. Both are remembered.
	StateBackend string
	StateConfig  map[string]string
	// UnlockID names a lock on the state that may be broken.
	UnlockID string

	// signingKey and archiveSum replace what a download is verified against.
	signingKey, archiveSum string
	// stallTimeout replaces defaultStallTimeout.
	stallTimeout time.Duration
}

// Backend implements backends.Backend. It is not safe for concurrent use.
type Backend struct {
	job     cloud.Job
	options Options
	module  module.Module

	// store is nil until it is first needed.
	store *store
	// cli is nil until the working directory has been initialised.
	cli *cli.CLI
	// loaded is what that directory holds of the module.
	loaded scope
	// shared is nil until the directory that reaches a shared state has been initialised.
	shared *cli.CLI
	// holder is nil unless the shared state is locked. If it dies, lost is called.
	holder *cli.Holder
	lost   func(error)
	// lockFailed is set once Lock has failed, so that Forget does not wait for the same.
	lockFailed bool
	// dirs are the directories that Close removes.
	dirs []string
}

var _ interface {
	backends.Backend
	backends.Preflighter
	backends.Releaser
	backends.Sharer
} = (*Backend)(nil)

// New returns the backend for a job. It starts nothing and reads nothing.
func New(job cloud.Job, m Module, options Options) (_ *Backend, err error) {
	if job.DataDir, err = filepath.Abs(job.DataDir); err != nil {
		return nil, err
	}
	if err := options.checkState(); err != nil {
		return nil, &backends.ConfigError{Err: err}
	}
	return &Backend{job: job, options: options, module: m}, nil
}

// Module is what the backend knows of one cloud.
type Module = module.Module

// The modules.
type (
	AWS       = awsmodule.Module
	OpenStack = openstackmodule.Module
)

// Preflight makes sure that the module can build the cluster, and of the
// program, the provider and the state's backend.
func (b *Backend) Preflight(ctx context.Context) error {
	if b.job.Description != nil {
		if err := b.module.Check(b.job.Description); err != nil {
			return &backends.ConfigError{Err: err}
		}
	}
	err := b.open(ctx, wholeModule)
	failure, reported := errors.AsType[*cli.Failure](err)
	outage := errors.Is(err, errNoAnswer) || reported && failure.Passing() && !cli.LacksProvider(err)
	if _, marked := errors.AsType[*backends.ConfigError](err); err == nil || marked || outage || ctx.Err() != nil {
		return err
	}
	return &backends.ConfigError{Err: err}
}

// Close unlocks a shared state, and removes the working directories, whose
// variables, plan and copy of the state hold secrets.
func (b *Backend) Close() error {
	err := b.unlock()
	for _, dir := range b.dirs {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	b.cli, b.shared, b.dirs = nil, nil, nil
	return err
}
