// Package module says what the backend needs to know of a cloud's root module.
package module

import (
	"context"

	"github.com/go-viper/mapstructure/v2"
	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/state"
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
	// Match adds to found whatever of those the cloud holds already. It only reads.
	Match(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *Matches) error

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

// Values is an object among a module's variables. The module describes its fields.
type Values = map[string]any

// Tagged returns the fields of a part of the description that have a tf tag, under
// those names, and the further values.
func Tagged(part any, further Values) Values {
	values := Values{}
	config := &mapstructure.DecoderConfig{Result: &values, TagName: "tf", IgnoreUntaggedFields: true}
	lo.Must0(lo.Must(mapstructure.NewDecoder(config)).Decode(part)) // any struct fits a map
	return lo.Assign(values, further)
}

// List returns items, or an empty list where JSON would say null.
func List[T any](items []T) []T { return append([]T{}, items...) }

// GroupModule returns the child module that makes a security group, on any cloud.
func GroupModule(group cluster.SecurityGroup, bootstrapMachine string) state.Address {
	if group.Bootstrap {
		return state.Address("module.bootstrap").Key(bootstrapMachine) + ".module.security_groups"
	}
	return "module.security_groups"
}
