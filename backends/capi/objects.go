package capi

import (
	"bytes"
	"context"
	"fmt"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"provisioner/backends"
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
	reconcileAnnotation = "provisioner/reconcile-at"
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

// outputDir is where openshift-install keeps the objects, and looks for them.
const outputDir = ".clusterapi_output"

// CollectState gives the cluster's objects as files, since the cloud lists what
// exists. It needs no controller.
func (b *Backend) CollectState(ctx context.Context) (*backends.State, error) {
	state := &backends.State{Source: Name, Files: map[string][]byte{}}
	err := b.withRecords(ctx, func(ctx context.Context, r records) error {
		objects := r.all()
		if len(objects) == 0 {
			return backends.ErrNoData
		}
		for _, o := range lo.Compact([]*Object{b.namespaceObject(), identityOf(r.infraCluster)}) {
			// On a shared cluster we may have rights to our own namespace only.
			if stored, err := b.client.Get(ctx, o); err != nil && !apierrors.IsForbidden(err) {
				return err
			} else if stored != nil {
				objects = append(objects, stored)
			}
		}
		for _, o := range objects {
			o.SetManagedFields(nil)
			text, err := yaml.Marshal(b.redacted(o.Object))
			if err != nil {
				return fmt.Errorf("encode %s: %w", kube.Name(o), err)
			}
			state.Files[fmt.Sprintf("%s/%s-%s-%s.yaml", outputDir, o.GetKind(), o.GetNamespace(), o.GetName())] = text
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return state, nil
}

// redacted cleans each string before encoding, which could fold a secret over
// two lines. A provider's error may quote anything.
func (b *Backend) redacted(value any) any {
	switch value := value.(type) {
	case string:
		return b.job.Secrets.String(value)
	case []any:
		for i := range value {
			value[i] = b.redacted(value[i])
		}
	case kube.Fields:
		for key := range value {
			value[key] = b.redacted(value[key])
		}
	}
	return value
}

// Export returns the manifests as files, by name. Without secrets it makes no
// cloud call. With them it stores bootstrap.ign, for the user data to point to.
func (b *Backend) Export(ctx context.Context, withSecrets bool) (map[string][]byte, error) {
	b.namespace = guestsNamespace
	manifests, err := b.platform.Render()
	if err != nil {
		return nil, err
	}
	groups := map[string][]*Object{
		"10-cluster.yaml":       append([]*Object{b.namespaceObject()}, b.clusterObjects(manifests)...),
		"30-bootstrap.yaml":     b.machineObjects(manifests.Bootstrap),
		"40-control-plane.yaml": b.controlPlaneObjects(manifests),
	}
	if len(manifests.Shared) > 0 {
		// In a file of its own, to be left out where there is one already.
		groups["05-identity.yaml"] = manifests.Shared
	}
	if withSecrets {
		userData, err := b.job.Cloud.StageBootstrap(ctx, b.job.Description, b.job.Assets.BootstrapIgnition)
		if err != nil {
			return nil, err
		}
		groups["20-secrets.yaml"] = append(b.secrets(manifests), b.userDataSecret(b.bootstrapName(), userData))
	}
	files := map[string][]byte{}
	for name, objects := range groups {
		documents := make([][]byte, len(objects))
		for i, o := range objects {
			if documents[i], err = yaml.Marshal(o.Object); err != nil {
				return nil, fmt.Errorf("encode %s: %w", kube.Name(o), err)
			}
		}
		files[name] = bytes.Join(documents, []byte("---\n"))
	}
	return files, nil
}
