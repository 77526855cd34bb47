package capi

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/backends"
	"provisioner/internal/management"
	"provisioner/internal/tools"
)

// Object is any Kubernetes object.
type Object = unstructured.Unstructured

// Platform is one cloud's part of the backend, made for one cloud.Job.
//
// The backend makes the Namespace, the Cluster, the Machines and their user
// data. It follows the provider's objects by Cluster API's contract: they are
// done at status.initialization.provisioned or status.ready, a False condition's
// message is shown to the user, and status.failureMessage ends the run.
type Platform interface {
	// Provider returns the infrastructure provider, installing what it needs.
	Provider(ctx context.Context, store *tools.Store) (management.Provider, error)
	Kinds() Kinds
	// Render turns the job's description into objects, with no cloud call. It
	// is called again after each of the steps below.
	Render() (*Manifests, error)
	// Inventory reads the cloud's IDs from the provider's objects; cluster may
	// be nil. It must work without a description.
	Inventory(cluster *Object, machines []*Object) *backends.State
	// Permanent reports whether a provider's error message is one that trying
	// again cannot mend.
	Permanent(message string) bool

	// These steps make the parts of the cluster that the provider does not. Each
	// is safe to repeat.

	// BeforeCluster runs before a plane of our own acts on the cluster. recorded
	// is the provider's cluster object from an earlier run, or nil.
	BeforeCluster(ctx context.Context, recorded *Object) error
	// BeforeMachines runs once the provider's cluster object is ready.
	BeforeMachines(ctx context.Context, cluster *Object) error
	// AfterMachines runs once every machine is ready.
	AfterMachines(ctx context.Context, cluster *Object, machines []*Object) error
}

// Kinds are the provider's kinds.
type Kinds struct {
	// Provider is the name that "providers add" knows it by.
	Provider         string
	Cluster, Machine schema.GroupVersionKind
}

// Manifests are a platform's objects. The backend sets their namespace, unless
// they are Shared, and the label that names the cluster.
type Manifests struct {
	// Shared objects have no namespace. They are made if missing, never removed.
	Shared []*Object
	// Secrets are written afresh by every run, and are never collected.
	Secrets []*Object
	// Cluster is named by the infrastructure ID.
	Cluster      *Object
	Bootstrap    MachineManifest
	ControlPlane []MachineManifest
}

// MachineManifest is a provider's machine. Its Machine gets the same name.
type MachineManifest struct {
	Object        *Object
	FailureDomain string
	// UserData replaces master.ign for a control-plane machine, if it is set.
	UserData []byte
}

// Workarounds make up for a provider's shortcomings. A Platform has all or none.
type Workarounds interface {
	// CheckDescription says, before any change, what the cloud takes and the provider would refuse.
	CheckDescription() error
	// BeforeControlPlane holds back the control-plane machines, but not the bootstrap machine.
	BeforeControlPlane(ctx context.Context) error
	// Finished reports whether a machine that the provider calls ready truly is.
	Finished(machine *Object) bool
	// CheckOwner returns ErrForeign if the provider has made the cluster's
	// resources out of our credentials' sight.
	CheckOwner(ctx context.Context, cluster *Object) error
	// RecordOriginals is for a provider that someone else has set up, and that may
	// change resources that are not the cluster's. It returns what RestoreOriginals will need, or "".
	RecordOriginals(ctx context.Context) (string, error)
	// RestoreOriginals must work without a description, and is safe to repeat.
	RestoreOriginals(ctx context.Context, record string) error
}

// noWorkarounds stands in for those of a Platform that has none.
type noWorkarounds struct{}

func (noWorkarounds) CheckDescription() error                         { return nil }
func (noWorkarounds) BeforeControlPlane(context.Context) error        { return nil }
func (noWorkarounds) Finished(*Object) bool                           { return true }
func (noWorkarounds) CheckOwner(context.Context, *Object) error       { return nil }
func (noWorkarounds) RecordOriginals(context.Context) (string, error) { return "", nil }
func (noWorkarounds) RestoreOriginals(context.Context, string) error  { return nil }

// ErrForeign means that the controllers act in another account than we do.
var ErrForeign = errors.New("the management cluster's controllers act in another account than ours")
