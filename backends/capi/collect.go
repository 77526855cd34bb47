package capi

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"provisioner/backends"
	"provisioner/internal/kube"
)

// outputDir is where openshift-install keeps the objects, and looks for them.
const outputDir = ".clusterapi_output"

// CollectState gives the cluster's objects as files, since the cloud lists what
// exists. It needs no controller.
func (b *Backend) CollectState(ctx context.Context) (*backends.State, error) {
	ctx, disconnect, err := b.connectToRecords(ctx)
	if err != nil {
		return nil, err
	}
	defer disconnect()
	r, err := b.read(ctx)
	if err != nil {
		return nil, explain(ctx, err)
	}
	if len(r.all()) == 0 {
		return nil, backends.ErrNoData
	}
	surroundings, err := b.readSurroundings(ctx, r.infraCluster)
	if err != nil {
		return nil, explain(ctx, err)
	}
	state := &backends.State{Source: Name, Files: map[string][]byte{}}
	for _, o := range append(surroundings, r.all()...) {
		o.SetManagedFields(nil)
		text, err := yaml.Marshal(b.redacted(o.Object))
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", kube.Name(o), err)
		}
		state.Files[fmt.Sprintf("%s/%s-%s-%s.yaml", outputDir, o.GetKind(), o.GetNamespace(), o.GetName())] = text
	}
	return state, nil
}

// readSurroundings returns the Namespace, and the identity.
func (b *Backend) readSurroundings(ctx context.Context, infraCluster *Object) ([]*Object, error) {
	wanted := []*Object{b.namespaceObject()}
	if identity := identityOf(infraCluster); identity != nil {
		wanted = append(wanted, identity)
	}
	var found []*Object
	for _, o := range wanted {
		// On a shared cluster we may have rights to our own namespace only.
		if stored, err := b.client.Get(ctx, o); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		} else if stored != nil {
			found = append(found, stored)
		}
	}
	return found, nil
}

// redacted cleans each string before encoding, which could fold a secret over
// two lines. A provider's error may quote anything.
func (b *Backend) redacted(value any) any {
	switch value := value.(type) {
	case string:
		return b.job.Secrets.String(value)
	case []any:
		for i := range value {
			value[i] = b.redacted(value[i])
		}
	case kube.Fields:
		for key := range value {
			value[key] = b.redacted(value[key])
		}
	}
	return value
}
