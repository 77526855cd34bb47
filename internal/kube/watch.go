package kube

import (
	"context"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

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
	send := func(objects map[string]*Object, err error) {
		select {
		case to <- Snapshot{Kind: kind, Objects: maps.Clone(objects), Err: err}:
		case <-ctx.Done():
		}
	}
	for ctx.Err() == nil {
		if err := c.listAndWatch(ctx, kind, namespace, send); err != nil && ctx.Err() == nil {
			send(nil, err)
		}
		select {
		case <-time.After(rewatchPause):
		case <-ctx.Done():
		}
	}
}

func (c *Client) listAndWatch(ctx context.Context, kind schema.GroupVersionKind, namespace string, send func(map[string]*Object, error)) error {
	resource := c.kind(kind, namespace)
	list, err := retry(ctx, "list each "+kind.Kind, func(ctx context.Context) (*unstructured.UnstructuredList, error) {
		return resource.List(ctx, metav1.ListOptions{})
	})
	if err != nil {
		return err
	}
	objects := map[string]*Object{}
	for i := range list.Items {
		objects[list.Items[i].GetName()] = &list.Items[i]
	}
	send(objects, nil)

	changes, err := resource.Watch(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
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
		send(objects, nil)
	}
	return nil
}
