package capi

import (
	"bytes"
	"context"
	"fmt"

	"github.com/samber/lo"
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
	state := &backends.State{Source: Name, Files: map[string][]byte{}}
	err := b.withRecords(ctx, func(ctx context.Context, r records) error {
		objects := r.all()
		if len(objects) == 0 {
			return backends.ErrNoData
		}
		for _, o := range lo.Compact([]*Object{b.namespaceObject(), identityOf(r.infraCluster)}) {
			// On a shared cluster we may have rights to our own namespace only.
			if stored, err := b.client.Get(ctx, o); err != nil && !apierrors.IsForbidden(err) {
				return err
			} else if stored != nil {
				objects = append(objects, stored)
			}
		}
		for _, o := range objects {
			o.SetManagedFields(nil)
			text, err := yaml.Marshal(b.redacted(o.Object))
			if err != nil {
				return fmt.Errorf("encode %s: %w", kube.Name(o), err)
			}
			state.Files[fmt.Sprintf("%s/%s-%s-%s.yaml", outputDir, o.GetKind(), o.GetNamespace(), o.GetName())] = text
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return state, nil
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

// Export returns the manifests as files, by name. Without secrets it makes no
// cloud call. With them it stores bootstrap.ign, for the user data to point to.
func (b *Backend) Export(ctx context.Context, withSecrets bool) (map[string][]byte, error) {
	b.namespace = guestsNamespace
	manifests, err := b.platform.Render()
	if err != nil {
		return nil, err
	}
	groups := map[string][]*Object{
		"10-cluster.yaml":       append([]*Object{b.namespaceObject()}, b.clusterObjects(manifests)...),
		"30-bootstrap.yaml":     b.machineObjects(manifests.Bootstrap),
		"40-control-plane.yaml": b.controlPlaneObjects(manifests),
	}
	if len(manifests.Shared) > 0 {
		// In a file of its own, to be left out where there is one already.
		groups["05-identity.yaml"] = manifests.Shared
	}
	if withSecrets {
		userData, err := b.job.Cloud.StageBootstrap(ctx, b.job.Description, b.job.Assets.BootstrapIgnition)
		if err != nil {
			return nil, err
		}
		groups["20-secrets.yaml"] = append(b.secrets(manifests), b.userDataSecret(b.bootstrapName(), userData))
	}
	files := map[string][]byte{}
	for name, objects := range groups {
		documents := make([][]byte, len(objects))
		for i, o := range objects {
			if documents[i], err = yaml.Marshal(o.Object); err != nil {
				return nil, fmt.Errorf("encode %s: %w", kube.Name(o), err)
			}
		}
		files[name] = bytes.Join(documents, []byte("---\n"))
	}
	return files, nil
}
