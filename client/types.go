package client

import (
	"provisioner/backends"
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
)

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
