package capi

import (
	"context"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
)

const (
	// guestsNamespace is openshift-install's. Its gather also finds the files of
	// a namespace that only begins so.
	guestsNamespace = "openshift-cluster-api-guests"

	clusterNameLabel  = "cluster.x-k8s.io/cluster-name"
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"
	pausedAnnotation  = "cluster.x-k8s.io/paused"
	// A change to this makes a controller look at an object now.
	nudgeAnnotation = "provisioner/reconcile-at"
)

var (
	coreVersion = schema.GroupVersion{Group: "cluster.x-k8s.io", Version: "v1beta2"}
	clusterKind = coreVersion.WithKind("Cluster")
	machineKind = coreVersion.WithKind("Machine")
	eventKind   = kube.Core("Event")
	secretKind  = kube.Core("Secret")
)

func (b *Backend) infraID() string { return b.job.Identity.InfraID }

func (b *Backend) bootstrapName() string { return b.infraID() + "-bootstrap" }

func (b *Backend) ref(kind schema.GroupVersionKind, name string) *Object {
	return kube.Ref(kind, b.namespace, name)
}

// own puts an object into the cluster's namespace, and labels it as the cluster's.
func (b *Backend) own(o *Object) *Object {
	o = o.DeepCopy()
	o.SetNamespace(b.namespace)
	o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{clusterNameLabel: b.infraID()}))
	return o
}

// clusterObjects returns the provider's cluster and the Cluster.
//
// The Cluster has no kubeconfig Secret. With one, the controllers would hold
// the keys to the new cluster, and nothing here needs them to.
func (b *Backend) clusterObjects(m *Manifests) []*Object {
	cluster := kube.New(clusterKind, "", b.infraID(), kube.Fields{"spec": kube.Fields{"infrastructureRef": reference(m.Cluster)}})
	return []*Object{b.own(m.Cluster), b.own(cluster)}
}

// machineObjects returns a provider's machine and its Machine. The bootstrap
// machine counts as control plane too, which makes it a target of the API.
func (b *Backend) machineObjects(m MachineManifest) []*Object {
	spec := kube.Fields{
		"clusterName":       b.infraID(),
		"infrastructureRef": reference(m.Object),
		"bootstrap":         kube.Fields{"dataSecretName": b.userDataName(m)},
	}
	if m.FailureDomain != "" {
		spec["failureDomain"] = m.FailureDomain
	}
	objects := []*Object{b.own(m.Object), b.own(kube.New(machineKind, "", m.Object.GetName(), kube.Fields{"spec": spec}))}
	for _, o := range objects {
		o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{controlPlaneLabel: ""}))
	}
	return objects
}

func (b *Backend) controlPlaneObjects(m *Manifests) []*Object {
	return lo.FlatMap(m.ControlPlane, func(machine MachineManifest, _ int) []*Object { return b.machineObjects(machine) })
}

func (b *Backend) userDataName(m MachineManifest) string {
	if name := m.Object.GetName(); m.UserData != nil || name == b.bootstrapName() {
		return name
	}
	return b.infraID() + "-master"
}

func (b *Backend) userDataSecret(name string, ignition []byte) *Object {
	return b.own(kube.New(secretKind, "", name, kube.Fields{"data": map[string][]byte{"format": []byte("ignition"), "value": ignition}}))
}

// secrets returns every Secret but the bootstrap machine's user data.
func (b *Backend) secrets(m *Manifests) []*Object {
	secrets := lo.Map(m.Secrets, func(secret *Object, _ int) *Object { return b.own(secret) })
	for _, machine := range m.ControlPlane {
		userData := machine.UserData
		if userData == nil {
			userData = b.job.Assets.MasterIgnition
		}
		secrets = append(secrets, b.userDataSecret(b.userDataName(machine), userData))
	}
	return lo.UniqBy(secrets, (*Object).GetName)
}

func reference(o *Object) kube.Fields {
	return kube.Fields{"apiGroup": o.GroupVersionKind().Group, "kind": o.GetKind(), "name": o.GetName()}
}

// records are the cluster's objects as the API server has them.
type records struct {
	// Either may be nil.
	cluster, infraCluster   *Object
	machines, infraMachines []*Object
}

func (b *Backend) read(ctx context.Context) (r records, err error) {
	if r.cluster, err = b.client.Get(ctx, b.ref(clusterKind, b.infraID())); err != nil {
		return r, err
	}
	if r.infraCluster, err = b.client.Get(ctx, b.ref(b.kinds.Cluster, b.infraID())); err != nil {
		return r, err
	}
	if r.machines, err = b.client.List(ctx, machineKind, b.namespace, ""); err != nil {
		return r, err
	}
	r.infraMachines, err = b.client.List(ctx, b.kinds.Machine, b.namespace, "")
	return r, err
}

// infrastructure returns the provider's objects.
func (r records) infrastructure() []*Object { return present(r.infraCluster, r.infraMachines) }

func (r records) all() []*Object {
	return append(present(r.cluster, r.machines), r.infrastructure()...)
}

func present(first *Object, rest []*Object) []*Object {
	return lo.Compact(append([]*Object{first}, rest...))
}

func named(objects []*Object, name string) *Object {
	return lo.FindOrElse(objects, nil, func(o *Object) bool { return o.GetName() == name })
}

// provisioned reads the flag of either version of the provider contract.
func provisioned(o *Object) bool {
	return o != nil && (kube.Bool(o.Object, "status", "initialization", "provisioned") || kube.Bool(o.Object, "status", "ready"))
}

func launched(infraMachine *Object) bool {
	return infraMachine != nil && kube.String(infraMachine.Object, "spec", "providerID") != ""
}

func paused(o *Object) bool { return lo.HasKey(o.GetAnnotations(), pausedAnnotation) }
