package openstackprovider

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
)

func replying(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

// reconciled returns the Ready condition of a machine of a ready cluster, after one look at it.
func reconciled(t *testing.T, m *api.OpenStackMachine, replies map[string]http.HandlerFunc) *metav1.Condition {
	t.Helper()
	m.ObjectMeta = named("m")
	m.Labels = map[string]string{clusterv1.ClusterNameLabel: "c"}
	m.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: coreMachineKind, Name: "m"}}
	cluster, owner := &clusterv1.Cluster{ObjectMeta: named("c")}, &clusterv1.Machine{ObjectMeta: named("m")}
	cluster.Spec.InfrastructureRef.Name, owner.Spec.Bootstrap.DataSecretName = "c", new("data")
	userData := &corev1.Secret{ObjectMeta: named("data"), Data: map[string][]byte{"value": []byte("{}")}}
	c := newController(t, m, cluster, readyCluster(), owner, userData, cannedCloud(t, &atomic.Int32{}, replies))

	_, err := (&machineController{controller: c}).Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(m)})
	noError(t, err)
	return meta.FindStatusCondition(c.stored(t).Status.Conditions, clusterv1.ReadyCondition)
}

func TestAServerThatWasDeletedIsNotMadeAgain(t *testing.T) {
	m := &api.OpenStackMachine{Spec: api.MachineSpec{ProviderID: "openstack:///gone"}}
	if ready := reconciled(t, m, nil); !strings.Contains(ready.Message, "never replaced") {
		t.Errorf("Ready is %+v", ready)
	}
}

func TestAServerThatNovaDoesNotListIsNotTakenForDeleted(t *testing.T) {
	m := &api.OpenStackMachine{Spec: api.MachineSpec{ProviderID: "openstack:///unlisted"}}
	m.Status.Initialization.Provisioned = true
	ready := reconciled(t, m, map[string]http.HandlerFunc{"GET /servers/unlisted": replying(
		`{"server": {"id": "unlisted", "name": "m", "tenant_id": "p", "status": "ACTIVE", "metadata": {"openshiftClusterID": "demo-x7k2p"}}}`)})
	if ready.Reason != reasonReady {
		t.Errorf("Ready is %+v", ready)
	}
}

func TestALaunchWithPartsThatHaveGoneIsNoFailure(t *testing.T) {
	m := &api.OpenStackMachine{Spec: api.MachineSpec{Server: cluster.Server{Flavor: "f", ImageID: "i"}}}
	m.Status.Resources = []model.Resource{{Kind: openstack.KindPort, ID: "gone", Name: "m"}}
	setCondition(m, partsReady, true, reasonReady, "")
	ready := reconciled(t, m, map[string]http.HandlerFunc{
		"GET /flavors/detail": replying(`{"flavors": [{"id": "f"}]}`),
		"GET /v2.0/ports":     replying(`{"ports": [{"id": "present", "name": "m", "project_id": "p", "tags": ["openshiftClusterID=demo-x7k2p"]}]}`),
		"POST /servers": func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), `"present"`) {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			w.WriteHeader(http.StatusAccepted)
			_, _ = io.WriteString(w, "{}")
		},
	})
	if ready.Reason != "WaitingForServer" {
		t.Errorf("Ready is %+v", ready)
	}
}
