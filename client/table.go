package client

import (
	"context"
	"log/slog"
	"slices"

	"provisioner/backends"
	"provisioner/backends/capi"
	capiaws "provisioner/backends/capi/aws"
	capiopenstack "provisioner/backends/capi/openstack"
	"provisioner/backends/terraform"
	"provisioner/internal/aws"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
	"provisioner/internal/redact"
	"provisioner/internal/tools"
)

// The names of the platforms and of the backends.
const (
	AWS       = string(cluster.PlatformAWS)
	OpenStack = string(cluster.PlatformOpenStack)

	Terraform = "terraform"
	CAPI      = capi.Name
)

// Platform is a kind of cloud. Its Name is also that of its Cluster API provider.
type Platform struct {
	Name, Title string
	// PlaceFlag is the command line's flag for a Place, and PlaceUsage its help.
	PlaceFlag, PlaceUsage string

	// place is the field of an Identity that holds the name of a Place.
	place func(*cluster.Identity) *string
	open  func(context.Context, cluster.Identity, *slog.Logger, *redact.Set) (cloud.Cloud, error)
	list  func(ctx context.Context, place string, _ *slog.Logger, _ *redact.Set) ([]cloud.Summary, error)

	module   terraform.Module
	capi     func(job cloud.Job, identity, executable string) (capi.Platform, error)
	provider func(_ context.Context, _ *tools.Store, executable string) (management.Provider, error)
	// providerTools are what provider needs in the tool directory, if anything.
	providerTools func(*tools.Store) (program, manifests tools.Tool)
}

var platforms = []Platform{{
	Name: AWS, Title: "AWS", PlaceFlag: "region", PlaceUsage: "the AWS `REGION`",
	place: func(id *cluster.Identity) *string { return &id.Region },
	open:  opener(aws.Open), list: aws.List, module: terraform.AWS{},
	capi: func(job cloud.Job, identity, _ string) (capi.Platform, error) {
		parsed, err := capiaws.ParseIdentity(identity)
		return capiaws.New(job, parsed), model.AsConfigError(err)
	},
	provider: func(ctx context.Context, store *tools.Store, _ string) (management.Provider, error) {
		return management.AWS().Provider(ctx, store)
	},
	providerTools: management.AWS().Tools,
}, {
	Name: OpenStack, Title: "OpenStack", PlaceFlag: "cloud", PlaceUsage: "the OpenStack cloud's `NAME` in clouds.yaml",
	place: func(id *cluster.Identity) *string { return &id.Cloud },
	open:  opener(openstack.Open), list: openstack.List, module: terraform.OpenStack{},
	capi: func(job cloud.Job, identity, executable string) (capi.Platform, error) {
		if identity != "" {
			return nil, model.Refuse("--identity is for AWS: the OpenStack provider is given our own credentials")
		}
		return capiopenstack.New(job, executable), nil
	},
	provider: func(_ context.Context, store *tools.Store, executable string) (management.Provider, error) {
		return capiopenstack.Provider(store, executable)
	},
}}

// backendKind is a way of building.
type backendKind struct {
	name string
	// given says, by their flags, which options are set that only this backend takes.
	given  func(BackendOptions) map[string]bool
	open   func(*session, cloud.Job) (backends.Backend, error)
	export func(s *session, ctx context.Context, withSecrets bool) (map[string][]byte, error)
	tools  func(*session, *Platform) []tools.Tool
}

// The first is the default.
var backendKinds = []backendKind{{
	name: Terraform, open: (*session).openTerraform, export: (*session).exportTerraform, tools: (*session).terraformTools,
	given: func(o BackendOptions) map[string]bool {
		return map[string]bool{"state-backend": o.Terraform.StateBackend != "", "state-config": len(o.Terraform.StateConfig) > 0}
	},
}, {
	name: CAPI, open: (*session).openCAPI, export: (*session).exportCAPI, tools: (*session).capiTools,
	given: func(o BackendOptions) map[string]bool {
		return map[string]bool{"management-kubeconfig": o.CAPI.Kubeconfig != "", "identity": o.CAPI.Identity != ""}
	},
}}

// Platforms lists the kinds of cloud that are supported.
func Platforms() []Platform { return slices.Clone(platforms) }

// opener gives a cloud's Open the type of the table's column.
func opener[C cloud.Cloud](open func(context.Context, cluster.Identity, *slog.Logger, *redact.Set) (C, error),
) func(context.Context, cluster.Identity, *slog.Logger, *redact.Set) (cloud.Cloud, error) {
	return func(ctx context.Context, id cluster.Identity, log *slog.Logger, secrets *redact.Set) (cloud.Cloud, error) {
		return open(ctx, id, log, secrets)
	}
}
