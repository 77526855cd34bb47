package management

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
)

// marker is the object by which a lasting plane is told from a full cluster.
func marker() *kube.Object {
	return kube.Ref(kube.Core("ConfigMap"), metav1.NamespaceDefault, "provisioner-management-plane")
}

// DeleteNamespace deletes a namespace that the caller has emptied, in any
// management cluster. One of our planes has no controller to finish that.
func DeleteNamespace(ctx context.Context, client *kube.Client, name string) error {
	namespace := kube.Ref(kube.Core("Namespace"), "", name)
	if err := client.Delete(ctx, namespace); err != nil {
		return err
	}
	ours, err := client.Get(ctx, marker())
	if apierrors.IsForbidden(err) { // our planes forbid nothing
		return nil
	} else if err != nil || ours == nil {
		return err
	}
	if namespace, err = client.Get(ctx, namespace); err != nil || namespace == nil {
		return err
	}
	namespace.Object["spec"] = kube.Fields{}
	namespaces := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"})
	_, err = namespaces.Update(ctx, namespace, metav1.UpdateOptions{}, "finalize")
	return err
}
