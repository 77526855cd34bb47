// Package module says what the backend needs to know of a cloud's root module.
package module

import (
	"context"

	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

// Module is the Go side of one folder of package provisioner/terraform.
type Module interface {
	// Provider is the one that provider.tf pins.
	Provider() Provider
	// Needs reports whether a cluster needs one of the module's files.
	Needs(id cluster.Identity, file string) bool
	// Check refuses a cluster that is beyond the module's limits.
	Check(d *cluster.Description) error
	// ProviderVariables returns the values of the variables in provider.tf.
	ProviderVariables(id cluster.Identity) any
	// Variables returns the values of the others, but for the user data.
	Variables(d *cluster.Description) any
	// Survey claims whatever of those the cloud holds already. It only reads.
	Survey(ctx context.Context, c cloud.Cloud, d *cluster.Description, s *survey.Survey) error

	// Kind describes a type of resource.
	Kind(resourceType string) Kind
	// Owns reports whether a recorded instance bears the cluster's mark.
	Owns(infraID string, instance state.Instance) bool
}

// Provider is a Terraform provider at one version.
type Provider struct {
	Namespace, Type, Version string
	// EnvPrefix begins the variables that it logs in with.
	EnvPrefix string
}

// Kind is a type of resource as people and our checks see it.
type Kind struct {
	// Name is the one that a listing of the cloud uses.
	Name string
	// Vital is set if a control-plane machine cannot outlive the resource.
	Vital bool
	// Disk is set for a machine's disk. Terraform never deletes one, since someone's
	// snapshot may need it: the sweep does, unless it went with its machine.
	Disk bool
	// Minor is set if there are too many to announce one by one.
	Minor bool
}
