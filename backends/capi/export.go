package capi

import (
	"bytes"
	"fmt"

	"sigs.k8s.io/yaml"

	"provisioner/internal/kube"
)

// Export returns the manifests as files, by name, with no cloud call. Secrets
// are left out unless asked for.
//
// The bootstrap machine's user data is never there: it holds a URL or token
// that is issued only when bootstrap.ign is stored in the cloud.
func (b *Backend) Export(withSecrets bool) (map[string][]byte, error) {
	b.namespace = guestsNamespace
	manifests, err := b.platform.Render()
	if err != nil {
		return nil, err
	}
	groups := map[string][]*Object{
		"10-cluster.yaml":   append([]*Object{b.namespaceObject()}, b.clusterObjects(manifests)...),
		"30-bootstrap.yaml": b.machineObjects(manifests.Bootstrap),
	}
	for _, machine := range manifests.ControlPlane {
		groups["40-control-plane.yaml"] = append(groups["40-control-plane.yaml"], b.machineObjects(machine)...)
	}
	if withSecrets {
		groups["20-secrets.yaml"] = b.secrets(manifests)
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
