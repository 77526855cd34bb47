package client

import (
	"cmp"
	"context"
	"os"
	"time"

	"provisioner/backends/capi"
	"provisioner/internal/gather"
	"provisioner/internal/model"
	"provisioner/internal/preflight"
	"provisioner/internal/remote"
	"provisioner/stages"
)

// Place is where clusters are: a region of AWS, or a cloud of clouds.yaml.
type Place struct {
	// Platform is AWS or OpenStack.
	Platform string
	Name     string
}

// Target names a cluster: by its asset directory, or else by its ID and place.
type Target struct {
	Dir     string
	InfraID string
	Place   Place
}

// BackendOptions choose and set up the backend.
type BackendOptions struct {
	// Name is Terraform or CAPI. The default is the one that the other options
	// imply, else the recorded one, else Terraform.
	Name      string
	Terraform TerraformOptions
	CAPI      CAPIOptions
}

// CAPIOptions set up Cluster API. The zero value runs a management plane of our own.
type CAPIOptions struct {
	Programs PlanePrograms
	// Kubeconfig is the path by which to reach an existing management cluster.
	Kubeconfig string
	// Identity is how its AWS controllers log in: role/NAME, static/NAME or
	// controller/default.
	Identity string
}

// Timeouts are the deadlines of the flags with the same names. Zero is the default.
type Timeouts struct {
	Preflight, Provision, Controller, API, Bootstrap, Etcd, Gather, Collect, Destroy time.Duration
}

// WithDefaults replaces each deadline that is not above zero by its default.
func (t Timeouts) WithDefaults() Timeouts {
	for deadline, fallback := range map[*time.Duration]time.Duration{
		&t.Preflight: preflight.DefaultTimeout, &t.Provision: time.Hour, &t.Controller: capi.DefaultTimeout,
		&t.API: 20 * time.Minute, &t.Bootstrap: 45 * time.Minute, &t.Etcd: 15 * time.Minute,
		&t.Gather: gather.DefaultTimeout, &t.Collect: stages.DefaultCollectTimeout, &t.Destroy: 30 * time.Minute,
	} {
		*deadline = cmp.Or(max(*deadline, 0), fallback)
	}
	return t
}

// SSHOptions say how to reach the machines for their logs.
type SSHOptions struct {
	// KeyFiles are private keys, besides the agent's and the assets' own.
	KeyFiles []string
	// Jump is the [USER@]HOST[:PORT] that all SSH goes through.
	Jump string
}

// Check reports what is wrong with the options. It connects only to the agent.
func (o SSHOptions) Check(ctx context.Context) error {
	if len(o.KeyFiles) == 0 && o.Jump == "" {
		return nil
	}
	return model.AsConfigError(remote.Check(ctx, o.remote()))
}

func (o SSHOptions) remote() remote.Options {
	return remote.Options{KeyFiles: o.KeyFiles, Jump: o.Jump, AgentSocket: os.Getenv("SSH_AUTH_SOCK")}
}
