// Package reclaim asks a cluster which of its persistent volumes may be deleted.
package reclaim

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"provisioner/internal/redact"
	"provisioner/internal/sweep"
)

const (
	// requestTimeout is all that an API which does not answer costs.
	requestTimeout = 4 * time.Second
	pageSize       = 500
	// installerContext is the one that openshift-install writes. A login since
	// then may have made another user's or cluster's the current one.
	installerContext = "admin"
)

var (
	persistentVolumes = corev1.SchemeGroupVersion.WithResource("persistentvolumes")
	infrastructures   = schema.GroupVersionResource{Group: "config.openshift.io", Version: "v1", Resource: "infrastructures"}
)

// Ask returns the reclaim policies of all the cluster's persistent volumes, by
// their IDs in the cloud, or none: a later page might keep what an earlier lets go.
func Ask(ctx context.Context, kubeconfig []byte, infraID string) (map[string]string, error) {
	client, err := connect(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("auth/kubeconfig: %w", redact.KubeconfigError(err))
	}
	if err := checkCluster(ctx, client, infraID); err != nil {
		return nil, err
	}
	policies := map[string]string{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		var volumes corev1.PersistentVolumeList
		page, err := client.Resource(persistentVolumes).List(ctx, options)
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(page.UnstructuredContent(), &volumes)
		}
		if err != nil {
			return nil, err
		}
		for _, volume := range volumes.Items {
			note(policies, volume.Spec)
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return policies, nil
		}
	}
}

func connect(kubeconfig []byte) (dynamic.Interface, error) {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	if file.Contexts[installerContext] != nil {
		file.CurrentContext = installerContext
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.WarningHandler, config.QPS, config.Timeout = rest.NoWarnings{}, -1, requestTimeout
	return dynamic.NewForConfig(config)
}

// checkCluster refuses the answer of a cluster that has taken over the volumes.
func checkCluster(ctx context.Context, client dynamic.Interface, infraID string) error {
	object, err := client.Resource(infrastructures).Get(ctx, "cluster", metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // as it is early in bootstrap
		return nil
	}
	if err != nil {
		return err
	}
	if name, _, _ := unstructured.NestedString(object.Object, "status", "infrastructureName"); name != "" && name != infraID {
		return fmt.Errorf("auth/kubeconfig leads to the cluster %s", name)
	}
	return nil
}

// note adds one volume. Several may name one disk, and any of them can keep it.
func note(policies map[string]string, spec corev1.PersistentVolumeSpec) {
	set := func(id, policy string) {
		rank := map[string]int{"": -3, sweep.ReclaimPart: -2, sweep.ReclaimDelete: -1}
		if id != "" && rank[policy] > rank[policies[id]] {
			policies[id] = policy
		}
	}
	policy := string(spec.PersistentVolumeReclaimPolicy)
	switch {
	case spec.AWSElasticBlockStore != nil: // aws://ZONE/ID, or the ID alone
		set(path.Base(spec.AWSElasticBlockStore.VolumeID), policy)
	case spec.Cinder != nil:
		set(spec.Cinder.VolumeID, policy)
	case spec.CSI == nil:
	case spec.CSI.Driver == "efs.csi.aws.com": // [efs:]FILE-SYSTEM[:DIRECTORY[:ACCESS-POINT]]
		fileSystem, rest, _ := strings.Cut(strings.TrimPrefix(spec.CSI.VolumeHandle, "efs:"), ":")
		directory, accessPoint, _ := strings.Cut(rest, ":")
		set(accessPoint, policy)
		if policy == sweep.ReclaimDelete && strings.Trim(directory, "/")+accessPoint != "" {
			policy = sweep.ReclaimPart
		}
		set(fileSystem, policy)
	default:
		set(spec.CSI.VolumeHandle, policy)
		// Manila's hand-made volumes have any handle, and name the share beside it.
		set(spec.CSI.VolumeAttributes["shareID"], policy)
	}
}
