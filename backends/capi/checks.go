package capi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/management"
	"provisioner/internal/model"
)

// NamespaceLabels are on each cluster's namespace, for identities to select.
// They must never change, since a controller identity cannot.
func NamespaceLabels() labels.Set { return labels.Set{"provisioner/cluster-namespace": "true"} }

func (b *Backend) namespaceObject() *Object {
	namespace := kube.Ref(kube.Core("Namespace"), "", b.namespace)
	namespace.SetLabels(NamespaceLabels())
	return namespace
}

// ensureNamespace makes the namespace, or labels the one that is there.
func (b *Backend) ensureNamespace(ctx context.Context) error {
	stored, err := b.client.Get(ctx, b.namespaceObject())
	if err != nil || stored != nil && NamespaceLabels().AsSelector().Matches(labels.Set(stored.GetLabels())) {
		return err
	}
	if err = b.client.Apply(ctx, b.namespaceObject()); err != nil && stored != nil && !kube.Transient(err) {
		// We may use a namespace that we may not change, if the identity allows it as it is.
		b.job.Log.Debug("the namespace keeps its labels: " + err.Error())
		return nil
	}
	return err
}

// expectedLabels returns the labels that ensureNamespace will leave.
func (b *Backend) expectedLabels(ctx context.Context) (labels.Set, error) {
	stored, err := b.client.Get(ctx, b.namespaceObject())
	switch {
	case err != nil:
		return nil, err
	case stored == nil:
		return labels.Merge(NamespaceLabels(), labels.Set{corev1.LabelMetadataName: b.namespace}), nil
	}
	if err := b.client.DryRun(ctx, b.namespaceObject()); err != nil && !kube.Transient(err) {
		return stored.GetLabels(), nil
	}
	return labels.Merge(stored.GetLabels(), NamespaceLabels()), nil
}

// checkIdentity sees that the cluster's identity exists and allows its namespace,
// and so does each identity from which that one takes its credentials.
func (b *Backend) checkIdentity(ctx context.Context, manifests *Manifests) error {
	seen := map[string]bool{}
	for identity := identityOf(manifests.Cluster); identity != nil && !seen[kube.Name(identity)]; {
		seen[kube.Name(identity)] = true
		stored, err := b.client.Get(ctx, identity)
		if err != nil {
			return nil //nolint:nilerr // we may lack the right to read an identity that we may use
		}
		if stored = cmp.Or(stored, named(manifests.Shared, identity.GetName())); stored == nil {
			return model.Refuse("the management cluster has no %s; create it, or choose another with --identity", kube.Name(identity))
		}
		if err := b.checkAllowsNamespace(ctx, stored); err != nil {
			return err
		}
		identity = referredIdentity(stored, "sourceIdentityRef")
	}
	return nil
}

// allowedNamespaces is an identity's rule. The zero value allows every namespace,
// and yet an empty list or selector allows none.
type allowedNamespaces struct {
	List     []string             `json:"list"`
	Selector metav1.LabelSelector `json:"selector"`
}

func (b *Backend) checkAllowsNamespace(ctx context.Context, identity *Object) error {
	var rule allowedNamespaces
	fields := kube.Map(identity.Object, "spec", "allowedNamespaces")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &rule); err != nil {
		return fmt.Errorf("read the %s: %w", kube.Name(identity), err)
	}
	if fields != nil && reflect.DeepEqual(rule, allowedNamespaces{}) {
		// Its rule cannot be changed, and to delete it would stop others' clusters.
		if kube.WroteTo(identity) {
			b.job.Log.Warn("the " + kube.Name(identity) + ", which an earlier provisioner made, lends the controllers' credentials to every namespace; " +
				`to replace it, see "Identities" in docs/cluster-api.md`)
		}
		return nil
	}
	if slices.Contains(rule.List, b.namespace) {
		return nil
	}
	remedy := "have its owner admit that namespace, or all with the label " + NamespaceLabels().String()
	if selector, err := metav1.LabelSelectorAsSelector(&rule.Selector); err == nil && !selector.Empty() {
		if expected, err := b.expectedLabels(ctx); err != nil || selector.Matches(expected) {
			return err
		}
		remedy = "have that namespace made or labelled so that it matches " + selector.String()
	}
	return model.Refuse("the management cluster's %s does not admit the namespace %s; %s, or choose another identity with --identity",
		kube.Name(identity), b.namespace, remedy)
}

// identityOf returns the object of no namespace by which a provider logs in, or
// nil. A Secret is not one: the platform renders those, and they are never collected.
func identityOf(infraCluster *Object) *Object { return referredIdentity(infraCluster, "identityRef") }

func referredIdentity(o *Object, field string) *Object {
	if o == nil {
		return nil
	}
	kind := kube.String(o.Object, "spec", field, "kind")
	if kind == "" || kind == secretKind.Kind {
		return nil
	}
	return kube.Ref(o.GroupVersionKind().GroupVersion().WithKind(kind), "", kube.String(o.Object, "spec", field, "name"))
}

// checkManagementCluster lets the providers' own schemas and webhooks judge a
// dry run of the cluster's objects.
func (b *Backend) checkManagementCluster(ctx context.Context) error {
	if _, err := b.client.Raw(ctx, "/version"); err != nil {
		return model.AsConfigError(fmt.Errorf("the management cluster of %s does not answer: %w", b.options.Kubeconfig, err))
	}
	for _, kind := range []schema.GroupVersionKind{clusterKind, machineKind, b.kinds.Cluster, b.kinds.Machine} {
		if err := b.checkServed(ctx, kind); err != nil {
			return &backends.ConfigError{Err: err}
		}
	}
	manifests, err := b.platform.Render()
	if err != nil {
		return err
	}
	for _, o := range slices.Concat(b.clusterObjects(manifests), b.machineObjects(manifests.Bootstrap)) {
		o.SetNamespace(metav1.NamespaceDefault) // ours may not exist yet
		if err := b.checkDryRun(ctx, o); err != nil {
			return err
		}
	}
	return b.checkIdentity(ctx, manifests)
}

func (b *Backend) checkServed(ctx context.Context, kind schema.GroupVersionKind) error {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	crd, err := b.client.Get(ctx, kube.Ref(management.CRDKind, "", resource.GroupResource().String()))
	if apierrors.IsForbidden(err) {
		return nil // the dry run will tell
	} else if err != nil || management.Serves(crd, kind.Version) {
		return err
	}
	provider := b.kinds.Provider
	if kind.Group == coreVersion.Group {
		provider = management.CoreName
	}
	if crd != nil && slices.ContainsFunc(kube.Items(crd.Object, "spec", "versions"), func(v kube.Fields) bool { return kube.Bool(v, "served") }) {
		return fmt.Errorf("the management cluster's %s provider does not serve %s in version %s; upgrade it, as with `clusterctl upgrade`",
			provider, kind.Kind, kind.Version)
	}
	return fmt.Errorf("the management cluster lacks the %s provider (no %s); install it with `provisioner providers add %[1]s`, or with `clusterctl init`",
		provider, kind.Kind)
}

func (b *Backend) checkDryRun(ctx context.Context, o *Object) error {
	switch err := b.client.DryRun(ctx, o); {
	case err == nil:
	case strings.Contains(err.Error(), "BootstrapFormatIgnition"):
		return model.Refuse("the management cluster's %s provider has its Ignition feature gate off; install it again with "+
			"EXP_BOOTSTRAP_FORMAT_IGNITION=true, or add BootstrapFormatIgnition=true to its --feature-gates", b.kinds.Provider)
	case strings.Contains(err.Error(), "field not declared in schema"):
		return model.Refuse("the management cluster's provider is too old for this %s: %w; upgrade it, as with `clusterctl upgrade`",
			o.GetKind(), err)
	case strings.Contains(err.Error(), "failed calling webhook"):
		return model.Refuse("the controller for %s does not answer: %w; see that it runs", o.GetKind(), err)
	default: // what else can fail depends on the namespace, or on an image yet to be copied
		b.job.Log.Warn("the management cluster refused a dry run of " + kube.Name(o) + ": " + err.Error())
	}
	return nil
}

func (b *Backend) checkOwner(ctx context.Context, infraCluster *Object) error {
	if !b.external() || infraCluster == nil {
		return nil
	}
	err := b.workarounds.CheckOwner(ctx, infraCluster)
	if errors.Is(err, ErrForeign) {
		return model.Refuse("%w; use credentials for the controllers' account, or have them remove what they made with "+
			"`kubectl --kubeconfig %s -n %s delete cluster %s` and choose another --identity",
			err, b.options.Kubeconfig, b.namespace, b.infraID())
	}
	return err
}
