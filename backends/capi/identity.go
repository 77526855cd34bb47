package capi

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"provisioner/internal/kube"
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
		// We may use a namespace that we may not change, if the identity admits it as it is.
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

// checkIdentity sees that the cluster's identity exists and admits its namespace,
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

// allowedNamespaces is an identity's rule. The zero value admits every namespace,
// and yet an empty list or selector admits none.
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
