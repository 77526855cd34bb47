package clusterwait

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

var (
	configMaps      = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	etcds           = schema.GroupVersionResource{Group: "operator.openshift.io", Version: "v1", Resource: "etcds"}
	clusterVersions = schema.GroupVersionResource{Group: "config.openshift.io", Version: "v1", Resource: "clusterversions"}
)

// The etcd operator writes its condition only once it is true, so a missing one
// says nothing until the release is known.
var firstReleaseWithCondition = version.MajorMinor(4, 13)

// A watch is renewed this often, in case a load balancer dropped it silently.
const watchRound = 30 * time.Second

// NotYet is the cluster's own answer that bootstrap goes on. Any other error
// says nothing about bootstrap.
type NotYet string

func (n NotYet) Error() string { return string(n) }

// A verdict returns nil if it is satisfied. The object is empty if it is absent.
type verdict func(object map[string]any) error

func (c *Cluster) bootstrapComplete(ctx context.Context, follow func(string)) error {
	return judge(ctx, c.objects.Resource(configMaps).Namespace("kube-system"), "bootstrap", follow, func(object map[string]any) error {
		switch status, _, _ := unstructured.NestedString(object, "data", "status"); status {
		case "complete":
			return nil
		case "":
			return NotYet("the bootstrap machine has reported no status yet")
		default:
			return NotYet(fmt.Sprintf("the bootstrap machine reports %q", status))
		}
	})
}

func (c *Cluster) etcdMemberRemoved(ctx context.Context, follow func(string)) error {
	old, err := c.predatesCondition(ctx)
	if err != nil {
		return err
	}
	return judge(ctx, c.objects.Resource(etcds), "cluster", follow, func(object map[string]any) error {
		status, published := memberRemovedStatus(object)
		if status == "True" || old && !published {
			return nil
		}
		return NotYet("it is still an etcd member, and removing it now would endanger the quorum")
	})
}

func memberRemovedStatus(etcd map[string]any) (status any, published bool) {
	conditions, _, _ := unstructured.NestedSlice(etcd, "status", "conditions")
	for _, entry := range conditions {
		condition, _ := entry.(map[string]any)
		// The operator's first version of the condition was misspelled.
		if kind := condition["type"]; kind == "EtcdBootstrapMemberRemoved" || kind == "EtcdBoostrapMemberRemoved" {
			return condition["status"], true
		}
	}
	return nil, false
}

func (c *Cluster) predatesCondition(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := c.objects.Resource(clusterVersions).Get(ctx, "version", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return c.mayBeOld, nil
	}
	if err != nil {
		return false, err
	}
	text, _, _ := unstructured.NestedString(object.Object, "status", "desired", "version")
	// Development builds call themselves 0.0.1.
	if release, _ := version.ParseGeneric(text); release != nil && release.Major() > 0 {
		return release.LessThan(firstReleaseWithCondition), nil
	}
	return c.mayBeOld, nil
}

// judge applies a verdict to one object and, with follow, to its changes.
func judge(ctx context.Context, client dynamic.ResourceInterface, name string, follow func(string), verdict verdict) error {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := client.List(listing, options)
	if apierrors.IsNotFound(err) { // the kind is not registered
		return verdict(nil)
	}
	if err != nil {
		return err
	}
	var object map[string]any
	if len(list.Items) > 0 {
		object = list.Items[0].Object
	}
	if err = verdict(object); err == nil || follow == nil {
		return err
	}
	follow(err.Error())

	round, cancel := context.WithTimeout(ctx, watchRound)
	defer cancel()
	options.ResourceVersion = list.GetResourceVersion()
	changes, watchErr := client.Watch(round, options)
	if watchErr != nil {
		return err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		changed, ok := change.Object.(*unstructured.Unstructured)
		if !ok || change.Type != watch.Added && change.Type != watch.Modified {
			break
		}
		if err = verdict(changed.Object); err == nil {
			return nil
		}
		follow(err.Error())
	}
	return err
}

// describe drops what differs from try to try, such as a local port, so that a
// lasting condition is reported once.
func describe(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Name + " does not resolve from here"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer"
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Err.Error()
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err.Error()
	}
	return err.Error()
}
