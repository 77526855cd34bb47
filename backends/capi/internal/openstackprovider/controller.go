// Package openstackprovider is a Cluster API infrastructure provider for
// OpenStack. The cloud is its only memory: it finds what it made by name and
// infra ID, so it survives a crash and the loss of every object's status.
package openstackprovider

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
	"provisioner/internal/poll"
	"provisioner/internal/redact"
)

const (
	// A deletion holds its worker until the cloud has finished.
	workers       = 32
	coreKindsWait = 2 * time.Minute
	shutdownWait  = 5 * time.Second
	// A wait is polled at a tenth of its age, within these bounds.
	shortestPoll, longestPoll = time.Second, 10 * time.Second
	// Someone may raise a quota or mend a Secret, and no event would tell.
	failedPoll = time.Minute
	// A removal names its blockers this often, and is then taken up again. Making
	// has only each request's own limit: a create that is cut short may be doubled.
	removalLimit  = 5 * time.Minute
	maxMessageLen = 8 << 10
)

var (
	//go:embed crds/infrastructure.provisioner.internal_openstackclusters.yaml
	clusterCRD string
	//go:embed crds/infrastructure.provisioner.internal_openstackmachines.yaml
	machineCRD string
)

// Components returns the provider's CRDs as one YAML stream.
func Components() []byte { return []byte(clusterCRD + machineCRD) }

// Run reconciles until ctx ends. It holds no lease: run one for each plane. /healthz and /readyz
// answer at healthAddress, if it is set. A cluster that names no Secret uses the environment's credentials.
func Run(ctx context.Context, kubeconfig, healthAddress string, log *slog.Logger, secrets *redact.Set) error {
	logger := logr.FromSlogHandler(log.Handler())
	ctrllog.SetLogger(logger)
	connection, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	connection.QPS = -1 // the API server does the limiting
	scheme := newScheme()
	m, err := manager.New(connection, manager.Options{
		Scheme: scheme, Logger: logger,
		Metrics:                 metrics.Options{BindAddress: "0"},
		HealthProbeBindAddress:  healthAddress,
		Controller:              config.Controller{MaxConcurrentReconciles: workers},
		GracefulShutdownTimeout: new(shutdownWait),
	})
	if err != nil {
		return err
	}
	// Reads bypass the cache: a stale one could miss a pause, and a cache of
	// Secrets would hold every Secret of the plane.
	direct, err := client.New(connection, client.Options{Scheme: scheme, Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	if err != nil {
		return err
	}
	if err := awaitCoreKinds(ctx, m.GetRESTMapper()); err != nil {
		return fmt.Errorf("wait for Cluster API's own kinds: %w", err)
	}
	shared := &controller{Client: direct, log: log, secrets: secrets}
	if err := cmp.Or(
		(&clusterController{shared}).register(m), (&machineController{controller: shared}).register(m),
		m.AddHealthzCheck("ping", healthz.Ping), m.AddReadyzCheck("ping", healthz.Ping),
	); err != nil {
		return err
	}
	return m.Start(ctx)
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	lo.Must0(cmp.Or(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme))) // the kinds are fixed
	scheme.AddKnownTypes(api.GroupVersion(), &api.OpenStackCluster{}, &api.OpenStackMachine{})
	metav1.AddToGroupVersion(scheme, api.GroupVersion())
	return scheme
}

// awaitCoreKinds allows for a core provider that is being installed at the same
// time. A watch would look for a missing kind only every ten seconds.
func awaitCoreKinds(ctx context.Context, mapper meta.RESTMapper) error {
	ctx, cancel := context.WithTimeout(ctx, coreKindsWait)
	defer cancel()
	find := func(kind string) error {
		_, err := mapper.RESTMapping(clusterv1.GroupVersion.WithKind(kind).GroupKind(), clusterv1.GroupVersion.Version)
		return err
	}
	const pause = 100 * time.Millisecond
	return poll.Until(ctx, pause, pause, func(context.Context) error { return cmp.Or(find(clusterv1.ClusterKind), find(coreMachineKind)) })
}

// The reasons of the Ready condition.
const (
	reasonReady      = "Ready"
	reasonWaitingFor = "WaitingFor"
	reasonRetrying   = "Retrying"
	reasonFailed     = "Failed"
)

// object is either kind.
type object interface {
	client.Object
	Progress() *api.Progress
}

// controller is what the two kinds' controllers share.
type controller struct {
	client.Client
	log     *slog.Logger
	secrets *redact.Set
	// logins holds a *login for each cluster's key, until its credentials change.
	logins sync.Map
}

// steps are a kind's own work. Each may be repeated, and writes into the
// object's status what it has found out, even when it fails.
type steps struct{ ensure, remove func(context.Context) error }

// advance takes an object through pause, finalizer, work and conditions. The
// cluster may be nil for an object that is being deleted.
func (c *controller) advance(ctx context.Context, o object, cluster *clusterv1.Cluster, do steps) (reconcile.Result, error) {
	deleting := !o.GetDeletionTimestamp().IsZero()
	paused := isPaused(cluster, o)
	if deleting && !controllerutil.ContainsFinalizer(o, api.Finalizer) {
		return reconcile.Result{}, nil
	}
	// The finalizer is stored before anything is made.
	if !deleting && !paused {
		if err := c.editFinalizer(ctx, o, controllerutil.AddFinalizer); err != nil {
			return reconcile.Result{}, err
		}
	}

	before := o.DeepCopyObject().(object)
	setCondition(o, clusterv1.PausedCondition, paused, lo.Ternary(paused, clusterv1.PausedReason, clusterv1.NotPausedReason), "")
	// Stored before the work, so that whoever pauses can wait for it to end. The
	// reply shows a pause that came too early to find the condition.
	if err := c.saveStatus(ctx, before, o); err != nil || paused || isPaused(cluster, o) {
		return reconcile.Result{}, err
	}
	before = o.DeepCopyObject().(object)
	var err error
	if deleting {
		limited, cancel := context.WithTimeout(ctx, removalLimit)
		defer cancel()
		err = do.remove(limited)
	} else {
		err = do.ensure(ctx)
	}
	switch {
	case ctx.Err() != nil: // being shut down says nothing about the object
		return reconcile.Result{}, nil
	case deleting && err == nil:
		return reconcile.Result{}, c.release(ctx, o)
	}
	result := c.setReady(ctx, o, err)
	return result, c.saveStatus(ctx, before, o)
}

// release reads the object afresh, since a removal is long. Were a change in the
// meantime to start it over, an object that is annotated often would never go.
func (c *controller) release(ctx context.Context, o object) error {
	removed := o.GetUID()
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := c.Get(ctx, client.ObjectKeyFromObject(o), o); err != nil || o.GetUID() != removed {
			return err
		}
		return c.editFinalizer(ctx, o, controllerutil.RemoveFinalizer)
	}))
}

// editFinalizer fails on a conflict, since the patch replaces the whole list.
func (c *controller) editFinalizer(ctx context.Context, o object, edit func(client.Object, string) bool) error {
	before := o.DeepCopyObject().(object)
	if !edit(o, api.Finalizer) {
		return nil
	}
	return c.Patch(ctx, o, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func (c *controller) saveStatus(ctx context.Context, before, after object) error {
	patch := client.MergeFrom(before)
	if changes, err := patch.Data(after); err != nil || string(changes) == "{}" {
		return err
	}
	return client.IgnoreNotFound(c.Status().Patch(ctx, after, patch))
}

func isPaused(cluster *clusterv1.Cluster, o client.Object) bool {
	_, annotated := o.GetAnnotations()[clusterv1.PausedAnnotation]
	return annotated || (cluster != nil && clusterPaused(cluster))
}

func clusterPaused(cluster *clusterv1.Cluster) bool { return lo.FromPtr(cluster.Spec.Paused) }

func setCondition(o object, kind string, holds bool, reason, message string) {
	meta.SetStatusCondition(&o.Progress().Conditions, metav1.Condition{
		Type: kind, Status: lo.Ternary(holds, metav1.ConditionTrue, metav1.ConditionFalse),
		Reason: reason, Message: message, ObservedGeneration: o.GetGeneration(),
	})
}

// setReady records a step's outcome, and says when to take the next.
func (c *controller) setReady(ctx context.Context, o object, err error) reconcile.Result {
	if err == nil {
		o.Progress().Initialization.Provisioned = true
		setCondition(o, clusterv1.ReadyCondition, true, reasonReady, "")
		return reconcile.Result{}
	}
	message := fmt.Sprintf("%.*s", maxMessageLen, c.secrets.String(err.Error()))
	reason := reasonRetrying
	if waiting, ok := errors.AsType[openstack.Waiting](err); ok {
		reason = reasonWaitingFor + waiting.For
	} else {
		ctrllog.FromContext(ctx).Info(o.GetName() + ": " + message)
	}
	if openstack.Permanent(err) {
		setCondition(o, clusterv1.ReadyCondition, false, reasonFailed, api.FailedPrefix+message)
		return reconcile.Result{RequeueAfter: failedPoll}
	}
	setCondition(o, clusterv1.ReadyCondition, false, reason, message)
	age := time.Since(meta.FindStatusCondition(o.Progress().Conditions, clusterv1.ReadyCondition).LastTransitionTime.Time)
	return reconcile.Result{RequeueAfter: min(max(age/10, shortestPoll), longestPoll)}
}

// readOwner reads the object's owner of a kind of Cluster API's own, and
// reports whether there is one.
func (c *controller) readOwner(ctx context.Context, o client.Object, kind string, owner client.Object) (bool, error) {
	for _, ref := range o.GetOwnerReferences() {
		if ref.Kind == kind && schema.FromAPIVersionAndKind(ref.APIVersion, kind).Group == clusterv1.GroupVersion.Group {
			return c.read(ctx, o.GetNamespace(), ref.Name, owner)
		}
	}
	return false, nil
}

// read reports whether the object exists.
func (c *controller) read(ctx context.Context, namespace, name string, into client.Object) (bool, error) {
	if name == "" {
		return false, nil
	}
	err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	return err == nil, client.IgnoreNotFound(err)
}

// instructionsChanged leaves out a change of status alone, which is our own. Our kinds
// are watched by their metadata, so that a spec that cannot be read stops no other object.
func instructionsChanged() predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		old, now := e.ObjectOld, e.ObjectNew
		return old.GetGeneration() != now.GetGeneration() || len(old.GetOwnerReferences()) != len(now.GetOwnerReferences()) ||
			!maps.Equal(old.GetAnnotations(), now.GetAnnotations())
	}}
}

// clusterChanged passes a Cluster for which one of the facts has changed.
func clusterChanged(facts ...func(*clusterv1.Cluster) bool) predicate.Predicate {
	return predicate.Funcs{
		// Every object of ours has a first event of its own.
		CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList },
		UpdateFunc: func(e event.UpdateEvent) bool {
			old, now := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
			return slices.ContainsFunc(facts, func(fact func(*clusterv1.Cluster) bool) bool { return fact(old) != fact(now) })
		},
	}
}

// referenced returns a request for the object of ours that a reference names.
func referenced(namespace string, ref clusterv1.ContractVersionedObjectReference, kind string) []reconcile.Request {
	if ref.APIGroup != api.Group || ref.Kind != kind {
		return nil
	}
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: namespace, Name: ref.Name}}}
}

// recorded returns what a step found. One that failed may not have looked at
// everything, so what was known before is kept.
func recorded(known, found []model.Resource, stepErr error) []model.Resource {
	return lo.Ternary(stepErr == nil, found, lo.Union(found, known))
}

type login struct {
	mu sync.Mutex
	// from names one version of a Secret's entry, and is empty for the environment.
	from    string
	session *openstack.Session
}

func (c *controller) cloud(ctx context.Context, o *api.OpenStackCluster) (*openstack.Cloud, error) {
	var from string
	load := func() (*openstack.Credentials, error) { return openstack.CredentialsFromVariables(os.Getenv) }
	if ref := o.Spec.IdentityRef; ref != nil {
		var secret corev1.Secret
		if err := c.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: ref.Name}, &secret); err != nil {
			return nil, fmt.Errorf("read the credentials: %w", err)
		}
		from = string(secret.UID) + "/" + secret.ResourceVersion + "/" + ref.CloudName
		load = func() (*openstack.Credentials, error) {
			return openstack.CredentialsFromSecret(ref.CloudName, secret.Data)
		}
	}

	stored, _ := c.logins.LoadOrStore(client.ObjectKeyFromObject(o), &login{})
	current := stored.(*login)
	current.mu.Lock()
	defer current.mu.Unlock()
	if current.session == nil || current.from != from {
		credentials, err := load()
		if err != nil {
			return nil, err
		}
		if current.session, err = openstack.Login(ctx, credentials, c.log, c.secrets); err != nil {
			return nil, err
		}
		current.from = from
	}
	account, _ := current.session.Account(ctx) // known since the login
	// Elsewhere it would build a second cluster, or find nothing to delete.
	if o.Spec.Account != "" && account != o.Spec.Account {
		return nil, model.Refuse("the credentials are for %s, and the cluster is in %s", account, o.Spec.Account)
	}
	return current.session.Cluster(o.Spec.InfraID)
}
