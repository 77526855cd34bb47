package client

import (
	"cmp"
	"context"
	"os"
	"time"

	"provisioner/backends"
	"provisioner/backends/capi"
	"provisioner/backends/terraform"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/diagnosis"
	"provisioner/internal/document"
	"provisioner/internal/gather"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/preflight"
	"provisioner/internal/progress"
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

// These are the public names of what options and results hold. Machines and
// resources are in package backends, and stages and phases in package stages.
type (
	// ConfigError marks a failure that the input or the set-up caused.
	ConfigError = backends.ConfigError
	// Event is one piece of progress.
	Event = progress.Event
	// EventType says which fields of an Event are set.
	EventType = progress.EventType
	// TerraformOptions say which Terraform to run, and where its state is kept.
	TerraformOptions = terraform.Options
	// PlanePrograms are the etcd and kube-apiserver of a management plane.
	PlanePrograms = management.Programs
	// ProviderStatus is a provider of a management plane, and its controller's state.
	ProviderStatus = management.Status
	// ListedCluster is a cluster that was found by its tags.
	ListedCluster = cloud.Summary
	// Description is everything that is built for one cluster.
	Description = cluster.Description
	// WantedResource is one thing that a Description needs.
	WantedResource = cluster.Resource
	// Duplicate is something that exists more than once.
	Duplicate = model.Duplicate
	// Problem is something wrong at one place in a file.
	Problem = document.Problem
	// PreflightReport is the outcome of the checks.
	PreflightReport = preflight.Report
	// PreflightFinding is one result of a check.
	PreflightFinding = preflight.Finding
	// Bundle describes a log bundle that was written.
	Bundle = gather.Result
	// Gap is something that a Bundle lacks.
	Gap = gather.Gap
	// Diagnosis is what the logs say of one bootstrap.
	Diagnosis = diagnosis.Report
	// Finding is a failure in a Diagnosis, and its cause.
	Finding = diagnosis.Finding
	// Consequence is a failure that only follows from a Finding.
	Consequence = diagnosis.Consequence
)

// The types of events.
const (
	EventMessage   = progress.EventMessage
	EventStage     = progress.EventStage
	EventResource  = progress.EventResource
	EventWait      = progress.EventWait
	EventTransfer  = progress.EventTransfer
	EventDiagnosis = progress.EventDiagnosis
)
