// Package kube reads and writes untyped Kubernetes objects. It needs no
// discovery, and rides out an API server that is briefly away.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"provisioner/internal/poll"
)

const (
	fieldManager   = "provisioner"
	requestTimeout = 30 * time.Second
	retryFor       = 20 * time.Second
)

type Client struct {
	dynamic dynamic.Interface
	raw     rest.Interface
	leases  coordination.LeasesGetter
}

// NewClient returns a client. It sends no request.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	leases, err := coordination.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	raw, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, err
	}
	return &Client{dynamic: dynamic.New(raw), raw: raw, leases: leases}, nil
}

// Raw makes one GET request for a path.
func (c *Client) Raw(ctx context.Context, path string) ([]byte, error) {
	result := c.raw.Get().AbsPath(path).MaxRetries(0).Timeout(requestTimeout).Do(ctx)
	body, _ := result.Raw() // Error also decodes the server's reason
	return body, result.Error()
}

// Resource gives access to a resource whose name does not follow from its kind.
func (c *Client) Resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return c.dynamic.Resource(resource)
}

func (c *Client) kind(kind schema.GroupVersionKind, namespace string) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return c.dynamic.Resource(resource).Namespace(namespace)
}

func (c *Client) of(o *Object) dynamic.ResourceInterface {
	return c.kind(o.GroupVersionKind(), o.GetNamespace())
}

// Get returns the stored form of o, or nil if there is none.
func (c *Client) Get(ctx context.Context, o *Object) (*Object, error) {
	found, err := retry(ctx, "read "+Name(o), func(ctx context.Context) (*Object, error) {
		return c.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	})
	return found, ignoreNotFound(err)
}

// List returns the objects of a kind. A kind that is not served has none.
func (c *Client) List(ctx context.Context, kind schema.GroupVersionKind, namespace, labelSelector string) ([]*Object, error) {
	list, err := c.list(ctx, kind, namespace, labelSelector)
	return lo.ToSlicePtr(lo.FromPtr(list).Items), ignoreNotFound(err)
}

func (c *Client) list(ctx context.Context, kind schema.GroupVersionKind, namespace, selector string) (*objectList, error) {
	return retry(ctx, "list each "+kind.Kind, func(ctx context.Context) (*objectList, error) {
		return c.kind(kind, namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	})
}

// Apply makes or updates objects, in order, by server-side apply. A plain create
// would be held for two seconds while an object's CRD is new.
func (c *Client) Apply(ctx context.Context, objects ...*Object) error {
	return each(ctx, "apply", objects, func(ctx context.Context, o *Object) (*Object, error) {
		return c.of(o).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	})
}

// WroteTo reports whether this program has set any field of a stored object.
func WroteTo(o *Object) bool {
	return slices.ContainsFunc(o.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager })
}

// DryRun asks once whether Apply would succeed.
func (c *Client) DryRun(ctx context.Context, o *Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := c.of(o).Apply(ctx, o.GetName(), o, DryRunOptions())
	return err
}

func DryRunOptions() metav1.ApplyOptions {
	return metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: []string{metav1.DryRunAll}}
}

// Ensure makes the objects that are missing, in order. One that exists is left
// alone, since controllers record what they made in its spec.
func (c *Client) Ensure(ctx context.Context, objects ...*Object) error {
	for _, o := range objects {
		found, err := c.Get(ctx, o)
		if err == nil && found == nil {
			err = c.Apply(ctx, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Replace makes an object, or overwrites all of one that is outdated.
func (c *Client) Replace(ctx context.Context, o *Object, outdated func(stored *Object) bool) error {
	return each(ctx, "write", []*Object{o}, func(ctx context.Context, o *Object) (*Object, error) {
		stored, err := c.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return c.of(o).Create(ctx, o, metav1.CreateOptions{FieldManager: fieldManager})
		} else if err != nil || !outdated(stored) {
			return nil, err
		}
		update := o.DeepCopy()
		update.SetResourceVersion(stored.GetResourceVersion())
		return c.of(o).Update(ctx, update, metav1.UpdateOptions{FieldManager: fieldManager})
	})
}

// Patch merges fields into an object, or a subresource of it, if it exists.
func (c *Client) Patch(ctx context.Context, o *Object, fields Fields, subresource ...string) error {
	return c.patch(ctx, []*Object{o}, fields, subresource...)
}

// Annotate sets annotations of those objects that exist. A nil value removes one.
func (c *Client) Annotate(ctx context.Context, annotations Fields, objects ...*Object) error {
	return c.patch(ctx, objects, Fields{"metadata": Fields{"annotations": annotations}})
}

func (c *Client) patch(ctx context.Context, objects []*Object, fields Fields, subresource ...string) error {
	patch, options := lo.Must(json.Marshal(fields)), metav1.PatchOptions{FieldManager: fieldManager}
	return each(ctx, "change", objects, func(ctx context.Context, o *Object) (*Object, error) {
		_, err := c.of(o).Patch(ctx, o.GetName(), types.MergePatchType, patch, options, subresource...)
		return nil, ignoreNotFound(err)
	})
}

// Delete asks for the deletion of those objects that exist, in order.
func (c *Client) Delete(ctx context.Context, objects ...*Object) error {
	return each(ctx, "delete", objects, func(ctx context.Context, o *Object) (*Object, error) {
		return nil, ignoreNotFound(c.of(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{}))
	})
}

// each makes a request for one object after another, until one fails.
func each(ctx context.Context, verb string, objects []*Object, request func(context.Context, *Object) (*Object, error)) error {
	for _, o := range objects {
		if _, err := retry(ctx, verb+" "+Name(o), func(ctx context.Context) (*Object, error) { return request(ctx, o) }); err != nil {
			return err
		}
	}
	return nil
}

// Transient reports whether a request may succeed if it is sent again. A
// webhook that does not answer shows as an internal error.
func Transient(err error) bool {
	return apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		utilnet.IsConnectionRefused(err) || utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) ||
		utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded)
}

func retry[T any](ctx context.Context, what string, request func(context.Context) (T, error)) (T, error) {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = 50*time.Millisecond, 2*time.Second
	result, err := backoff.Retry(ctx, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		result, err := request(ctx)
		if err != nil && !Transient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(retryFor))
	if err != nil {
		err = fmt.Errorf("%s: %w", what, err)
	}
	return result, err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

const rewatchPause = 500 * time.Millisecond

// Snapshot is all the objects of one kind, by name, or the reason why they
// cannot be seen just now.
type Snapshot struct {
	Kind    schema.GroupVersionKind
	Objects map[string]*Object
	Err     error
}

// Watch sends a snapshot at once and after every change, until the context
// ends. An informer would do the same, but prints its errors.
func (c *Client) Watch(ctx context.Context, kind schema.GroupVersionKind, namespace string, to chan<- Snapshot) {
	send := func(objects map[string]*Object, err error) (sent bool) {
		select {
		case to <- Snapshot{Kind: kind, Objects: maps.Clone(objects), Err: err}:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for ctx.Err() == nil {
		list, err := c.list(ctx, kind, namespace, "")
		if err == nil {
			err = Follow(ctx, c.kind(kind, namespace), "", list, func(objects map[string]*Object) bool { return send(objects, nil) })
		}
		if err != nil && ctx.Err() == nil {
			send(nil, err)
		}
		_ = poll.Sleep(ctx, rewatchPause) // the loop ends with the context
	}
}

// Follow shows the objects of a list by name, at once and after every change,
// until show returns false or the watch ends.
func Follow(ctx context.Context, from dynamic.ResourceInterface, fieldSelector string, list *objectList,
	show func(map[string]*Object) bool,
) error {
	objects := lo.KeyBy(lo.ToSlicePtr(list.Items), (*Object).GetName)
	if !show(objects) {
		return nil
	}
	changes, err := from.Watch(ctx, metav1.ListOptions{FieldSelector: fieldSelector, ResourceVersion: list.GetResourceVersion()})
	if err != nil {
		return err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		o, ok := change.Object.(*Object)
		switch {
		case !ok || change.Type == watch.Error:
			return nil
		case change.Type == watch.Deleted:
			delete(objects, o.GetName())
		default:
			objects[o.GetName()] = o
		}
		if !show(objects) {
			break
		}
	}
	return nil
}
