package management

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"provisioner/internal/kube"
	"provisioner/internal/parallel"
)

const objectsNamed = 5

// Remove takes a provider out of service, unless objects of its kinds remain.
//
// Its CRDs stay but are no longer served. Deleting one would also delete an
// object that was made just after the check.
func (p *Plane) Remove(ctx context.Context, name string) error {
	defer p.takeTurn(name)()
	selector := providerLabel + "=" + name
	crds, err := p.Client.List(ctx, CRDKind, "", selector)
	if err != nil {
		return err
	}
	remaining, err := p.objectsOf(ctx, crds)
	if err != nil {
		return err
	}
	if count := len(remaining); count > 0 {
		if count > objectsNamed {
			remaining = append(remaining[:objectsNamed], fmt.Sprintf("and %d more", count-objectsNamed))
		}
		return fmt.Errorf("the provider %s still has objects: %s; destroy their clusters or delete them first", name, strings.Join(remaining, ", "))
	}
	if err := parallel.Each(ctx, len(crds), crds, p.withdraw); err != nil {
		return err
	}
	if err := p.deleteWebhooks(ctx, selector, nil); err != nil {
		return err
	}
	p.stopController(name)
	return os.RemoveAll(p.path("controllers", name))
}

func (p *Plane) objectsOf(ctx context.Context, crds []*kube.Object) ([]string, error) {
	var names []string
	for _, crd := range crds {
		resource, _ := storedResource(crd)
		if !Serves(crd, resource.Version) {
			continue
		}
		list, err := p.Client.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", crd.GetName(), err)
		}
		for _, o := range list.Items {
			names = append(names, o.GetKind()+" "+strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/"))
		}
	}
	return names, nil
}

func (p *Plane) withdraw(ctx context.Context, crd *kube.Object) error {
	versions := kube.Items(crd.Object, "spec", "versions")
	for _, version := range versions {
		version["served"] = false
	}
	err := p.Client.Patch(ctx, crd, kube.Fields{
		"metadata": kube.Fields{"annotations": kube.Fields{digestAnnotation: nil}},
		"spec":     kube.Fields{"versions": versions},
	})
	if err != nil {
		return err
	}
	// Otherwise an install that follows at once could see the old state as its own.
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	resource, _ := storedResource(crd)
	return poll(ctx, kube.Name(crd)+" was not withdrawn", func() error {
		_, err := p.Client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return cmp.Or(err, errors.New("it is still served"))
	})
}

// Serves reports whether a CRD, which may be nil, serves a version.
func Serves(crd *kube.Object, version string) bool {
	return crd != nil && slices.ContainsFunc(kube.Items(crd.Object, "spec", "versions"), func(v kube.Fields) bool {
		return kube.String(v, "name") == version && kube.Bool(v, "served")
	})
}
