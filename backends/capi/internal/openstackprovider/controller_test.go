package openstackprovider

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
	"provisioner/internal/redact"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }

func newController(t *testing.T, objects ...client.Object) *controller {
	t.Helper()
	store := fake.NewClientBuilder().WithScheme(newScheme()).WithObjects(objects...).
		WithStatusSubresource(&api.OpenStackCluster{}, &api.OpenStackMachine{}).Build()
	secrets := &redact.Set{}
	secrets.Add("the-password")
	return &controller{Client: store, log: slog.New(slog.DiscardHandler), secrets: secrets}
}

// stored returns the machine "m", or nil.
func (c *controller) stored(t *testing.T) *api.OpenStackMachine {
	t.Helper()
	m := &api.OpenStackMachine{}
	found, err := c.read(t.Context(), "ns", "m", m)
	if noError(t, err); !found {
		return nil
	}
	return m
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestAStepsOutcomeBecomesTheReadyCondition(t *testing.T) {
	for _, c := range []struct {
		err             error
		reason, message string
	}{
		{nil, "Ready", ""},
		{openstack.ServerBuilding(), "WaitingForServer", "the server is being built"},
		{errors.New("no answer to the-password"), "Retrying", "no answer to [redacted]"},
		{model.Refuse("no such flavor"), "Failed", "failed: no such flavor"},
	} {
		controller := newController(t, &api.OpenStackMachine{ObjectMeta: named("m")})
		result, err := controller.advance(t.Context(), controller.stored(t), nil, steps{ensure: func(context.Context) error {
			if m := controller.stored(t); len(m.Finalizers) == 0 || !meta.IsStatusConditionFalse(m.Status.Conditions, clusterv1.PausedCondition) {
				t.Errorf("work began before the finalizer and the Paused condition were stored: %+v", m)
			}
			return c.err
		}})
		noError(t, err)
		status := controller.stored(t).Status
		ready := meta.FindStatusCondition(status.Conditions, clusterv1.ReadyCondition)
		done := c.err == nil
		if ready.Reason != c.reason || ready.Message != c.message || status.Initialization.Provisioned != done || (result.RequeueAfter == 0) != done {
			t.Errorf("%v gave %+v, provisioned %t, %+v", c.err, ready, status.Initialization.Provisioned, result)
		}
	}
}

func TestAPausedObjectIsNeitherBuiltNorRemoved(t *testing.T) {
	forbidden := func(context.Context) error {
		t.Error("a step ran")
		return nil
	}
	for name, pause := range map[string]func(*api.OpenStackMachine, *clusterv1.Cluster){
		"annotation": func(m *api.OpenStackMachine, _ *clusterv1.Cluster) {
			m.Annotations = map[string]string{clusterv1.PausedAnnotation: ""}
		},
		"cluster": func(_ *api.OpenStackMachine, c *clusterv1.Cluster) { c.Spec.Paused = new(true) },
	} {
		m, cluster := &api.OpenStackMachine{ObjectMeta: named("m")}, &clusterv1.Cluster{}
		m.Finalizers = []string{api.Finalizer}
		pause(m, cluster)
		c := newController(t, m)
		for range 2 { // the second time it is being deleted
			_, err := c.advance(t.Context(), c.stored(t), cluster, steps{forbidden, forbidden})
			noError(t, err)
			noError(t, c.Delete(t.Context(), m))
		}
		if !meta.IsStatusConditionTrue(c.stored(t).Status.Conditions, clusterv1.PausedCondition) {
			t.Errorf("paused by %s, it does not say so", name)
		}
	}
}

func TestTheFinalizerOutlastsAFailedRemoval(t *testing.T) {
	m := &api.OpenStackMachine{ObjectMeta: named("m")}
	m.Finalizers = []string{api.Finalizer}
	c := newController(t, m)
	noError(t, c.Delete(t.Context(), m))
	for _, outcome := range []error{errors.New("the port is in use"), nil} {
		_, err := c.advance(t.Context(), c.stored(t), nil, steps{remove: returning(outcome)})
		noError(t, err)
		if gone := c.stored(t) == nil; gone != (outcome == nil) {
			t.Fatalf("after %v, gone is %t", outcome, gone)
		}
	}
}

func TestAChangeDuringARemovalDoesNotStartItOver(t *testing.T) {
	m := &api.OpenStackMachine{ObjectMeta: named("m")}
	m.Finalizers = []string{api.Finalizer}
	c := newController(t, m)
	noError(t, c.Delete(t.Context(), m))
	_, err := c.advance(t.Context(), c.stored(t), nil, steps{remove: func(context.Context) error {
		c.annotate(t, "look-now")
		return nil
	}})
	if noError(t, err); c.stored(t) != nil {
		t.Error("the machine is still there")
	}
}

func TestAPauseBeforeTheFirstConditionStopsTheWork(t *testing.T) {
	m := &api.OpenStackMachine{ObjectMeta: named("m")}
	m.Finalizers = []string{api.Finalizer}
	c := newController(t, m)
	read := c.stored(t)
	c.annotate(t, clusterv1.PausedAnnotation)
	_, err := c.advance(t.Context(), read, nil, steps{ensure: func(context.Context) error {
		t.Error("a step ran")
		return nil
	}})
	noError(t, err)
}

func (c *controller) annotate(t *testing.T, key string) {
	t.Helper()
	m := c.stored(t)
	m.Annotations = map[string]string{key: ""}
	noError(t, c.Update(t.Context(), m))
}

// cannedCloud logs anyone in to project p. It has the replies by method and
// path, and otherwise lists no servers, finds nothing and takes no change.
func cannedCloud(t *testing.T, logins *atomic.Int32, replies map[string]http.HandlerFunc) *corev1.Secret {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/auth/tokens"):
			logins.Add(1)
			endpoints := `"endpoints": [{"interface": "public", "region_id": "r", "url": "http://` + r.Host + `"}]`
			w.Header().Set("X-Subject-Token", "token")
			w.WriteHeader(http.StatusCreated)
			_, _ = w.Write([]byte(`{"token": {"expires_at": "2999-01-01T00:00:00Z", "project": {"id": "p"}, "catalog": [
				{"type": "compute", ` + endpoints + `}, {"type": "network", ` + endpoints + `}, {"type": "image", ` + endpoints + `}]}}`))
		case replies[r.Method+" "+r.URL.Path] != nil:
			replies[r.Method+" "+r.URL.Path](w, r)
		case r.URL.Path == "/servers/detail":
			_, _ = w.Write([]byte(`{"servers": []}`))
		case r.Method == http.MethodGet:
			w.WriteHeader(http.StatusNotFound)
		default:
			t.Errorf("%s %s", r.Method, r.URL)
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	t.Cleanup(server.Close)
	file := "clouds: {openstack: {auth: {auth_url: '" + server.URL + "', username: u, password: the-password, project_id: p}}}"
	return &corev1.Secret{ObjectMeta: named("login"), Data: map[string][]byte{"clouds.yaml": []byte(file)}}
}

func readyCluster() *api.OpenStackCluster {
	c := &api.OpenStackCluster{ObjectMeta: named("c"), Spec: api.ClusterSpec{InfraID: "demo-x7k2p", IdentityRef: &api.IdentityRef{Name: "login"}}}
	c.Status.Initialization.Provisioned = true
	return c
}

func TestALoginLastsUntilItsSecretChangesAndOnlyInItsProject(t *testing.T) {
	var count atomic.Int32
	secret, cluster := cannedCloud(t, &count, nil), readyCluster()
	c := newController(t, secret)
	for i, want := range []int32{1, 1, 2} {
		if i == 2 {
			secret.Data["note"] = []byte("rotated")
			noError(t, c.Update(t.Context(), secret))
		}
		_, err := c.cloud(t.Context(), cluster)
		if noError(t, err); count.Load() != want {
			t.Errorf("use %d followed %d logins", i+1, count.Load())
		}
	}
	cluster.Spec.Account = "OpenStack project other in region r"
	if _, err := c.cloud(t.Context(), cluster); !openstack.Permanent(err) {
		t.Errorf("in another project: %v", err)
	}
}
