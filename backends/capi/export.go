package capi

import (
	"bytes"
	"context"
	"fmt"

	"sigs.k8s.io/yaml"

	"provisioner/internal/kube"
)

// Export returns the manifests as files, by name. Without secrets it makes no
// cloud call. With them it stores bootstrap.ign, for the user data to point to.
func (b *Backend) Export(ctx context.Context, withSecrets bool) (map[string][]byte, error) {
	b.namespace = guestsNamespace
	manifests, err := b.platform.Render()
	if err != nil {
		return nil, err
	}
	groups := map[string][]*Object{
		"10-cluster.yaml":   append([]*Object{b.namespaceObject()}, b.clusterObjects(manifests)...),
		"30-bootstrap.yaml": b.machineObjects(manifests.Bootstrap),
	}
	if len(manifests.Shared) > 0 {
		// In a file of its own, to be left out where there is one already.
		groups["05-identity.yaml"] = manifests.Shared
	}
	for _, machine := range manifests.ControlPlane {
		groups["40-control-plane.yaml"] = append(groups["40-control-plane.yaml"], b.machineObjects(machine)...)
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
