// Package kube reads and writes untyped Kubernetes objects. It needs no
// discovery, and rides out an API server that is briefly away.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

const (
	fieldManager   = "provisioner"
	requestTimeout = 30 * time.Second
	retryFor       = 20 * time.Second
)

// Client talks to one API server.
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
	return c.raw.Get().AbsPath(path).MaxRetries(0).Timeout(requestTimeout).DoRaw(ctx)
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
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return found, err
}

// List returns the objects of a kind. A kind that is not served has none.
func (c *Client) List(ctx context.Context, kind schema.GroupVersionKind, namespace, labelSelector string) ([]*Object, error) {
	list, err := retry(ctx, "list each "+kind.Kind, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
		return c.kind(kind, namespace).List(ctx, metav1.ListOptions{LabelSelector: labelSelector})
	})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	objects := make([]*Object, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// Apply makes or updates an object by server-side apply. A plain create would
// be held for two seconds while the object's CRD is new.
func (c *Client) Apply(ctx context.Context, o *Object) error {
	_, err := retry(ctx, "apply "+Name(o), func(ctx context.Context) (*Object, error) {
		return c.of(o).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	})
	return err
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

// DryRunOptions make an apply that stores nothing.
func DryRunOptions() metav1.ApplyOptions {
	return metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: []string{metav1.DryRunAll}}
}

// Ensure makes an object if it is missing. One that exists is left alone,
// since controllers record what they made in its spec.
func (c *Client) Ensure(ctx context.Context, o *Object) error {
	if found, err := c.Get(ctx, o); err != nil || found != nil {
		return err
	}
	return c.Apply(ctx, o)
}

// Replace makes an object, or overwrites all of one that accept agrees to.
func (c *Client) Replace(ctx context.Context, o *Object, accept func(stored *Object) (bool, error)) error {
	_, err := retry(ctx, "write "+Name(o), func(ctx context.Context) (*Object, error) {
		stored, err := c.of(o).Get(ctx, o.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return c.of(o).Create(ctx, o, metav1.CreateOptions{FieldManager: fieldManager})
		} else if err != nil {
			return nil, err
		}
		if ok, err := accept(stored); !ok || err != nil {
			return nil, err
		}
		update := o.DeepCopy()
		update.SetResourceVersion(stored.GetResourceVersion())
		return c.of(o).Update(ctx, update, metav1.UpdateOptions{FieldManager: fieldManager})
	})
	return err
}

// Patch merges fields into an object, or a subresource of it, if it exists.
func (c *Client) Patch(ctx context.Context, o *Object, fields Fields, subresource ...string) error {
	patch, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	_, err = retry(ctx, "change "+Name(o), func(ctx context.Context) (*Object, error) {
		return c.of(o).Patch(ctx, o.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}, subresource...)
	})
	return ignoreNotFound(err)
}

// Annotate sets an annotation of an object, if it exists.
func (c *Client) Annotate(ctx context.Context, o *Object, key, value string) error {
	return c.Patch(ctx, o, Fields{"metadata": Fields{"annotations": Fields{key: value}}})
}

// Delete asks for an object's deletion, if it exists.
func (c *Client) Delete(ctx context.Context, o *Object) error {
	_, err := retry(ctx, "delete "+Name(o), func(ctx context.Context) (*Object, error) {
		return nil, c.of(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{})
	})
	return ignoreNotFound(err)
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
