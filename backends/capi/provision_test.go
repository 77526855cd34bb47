package capi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes/scheme"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/kube"
)

// storing returns the options for a management cluster that begins empty, and
// keeps the namespace and the Lease that it is sent.
func storing(t *testing.T) Options {
	var objects sync.Map
	return serving(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.URL.Path
		if body, _ := io.ReadAll(r.Body); len(body) > 0 && r.Method != http.MethodDelete {
			object, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
			if err != nil {
				t.Errorf("%s %s: %v", r.Method, key, err)
				return
			}
			object.GetObjectKind().SetGroupVersionKind(*kind)
			objects.Store(key, object)
		}
		switch object, found := objects.Load(key); {
		case found:
			_ = json.NewEncoder(w).Encode(object)
		case strings.HasSuffix(key, "s"):
			_ = json.NewEncoder(w).Encode(kube.Fields{"apiVersion": "v1", "kind": "List", "items": []any{}})
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
}

func lock(t *testing.T, b *Backend, directory string) error {
	t.Cleanup(b.unlock)
	return b.Lock(t.Context(), directory, func(error) {})
}

func TestTwoContainersWithOneHostAndPathDoNotShareTheLease(t *testing.T) {
	options := storing(t)
	first, second := newTestBackend(t, options), newTestBackend(t, options)
	second.job.DataDir = first.job.DataDir
	if err := lock(t, first, "one directory"); err != nil {
		t.Fatal(err)
	}
	if err := lock(t, second, "another"); !errors.Is(err, backends.ErrLocked) {
		t.Errorf("the second got %v", err)
	}
}

type panickingCloud struct{ cloud.Cloud }

func (panickingCloud) Prepare(context.Context, *cluster.Description) error { panic("nil reply") }

// A panic that left its goroutine would end the process before state is collected.
func TestAPanicInOneOfProvisionsGoroutinesIsItsError(t *testing.T) {
	b := newTestBackend(t, storing(t))
	b.job.Cloud = panickingCloud{}
	if err := lock(t, b, "one directory"); err != nil {
		t.Fatal(err)
	}
	if err := b.Provision(t.Context()); err == nil || !strings.Contains(err.Error(), "internal error: nil reply") {
		t.Errorf("got %v", err)
	}
}
