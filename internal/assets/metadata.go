package assets

import (
	"encoding/json"

	"provisioner/internal/installconfig"
)

// Metadata is metadata.json. Exactly one of its platforms is set.
type Metadata struct {
	ClusterName string `json:"clusterName"`
	ClusterID   string `json:"clusterID"`
	InfraID     string `json:"infraID"`

	AWS       *AWSMetadata       `json:"aws"`
	OpenStack *OpenStackMetadata `json:"openstack"`
}

// AWSMetadata says where on AWS a cluster is.
type AWSMetadata struct {
	Region string `json:"region"`
	// Identifier lists the tag sets of which any marks a resource as the cluster's.
	Identifier       []map[string]string             `json:"identifier"`
	ClusterDomain    string                          `json:"clusterDomain"`
	HostedZoneRole   string                          `json:"hostedZoneRole"`
	ServiceEndpoints []installconfig.ServiceEndpoint `json:"serviceEndpoints"`
}

// OpenStackMetadata says in which OpenStack cloud a cluster is.
type OpenStackMetadata struct {
	Cloud      string            `json:"cloud"`
	Identifier map[string]string `json:"identifier"`
}

// ReadMetadata reads metadata.json alone.
func ReadMetadata(dir string) (*Metadata, error) {
	var m Metadata
	if _, err := readJSON(dir, MetadataFile, &m); err != nil {
		return nil, err
	}
	switch {
	case m.InfraID == "":
		return nil, fileError(dir, MetadataFile, "infraID is missing")
	case m.AWS == nil && m.OpenStack == nil:
		return nil, fileError(dir, MetadataFile, "it names neither aws nor openstack, the only platforms that are supported")
	case m.AWS != nil && m.OpenStack != nil:
		return nil, fileError(dir, MetadataFile, "it names both aws and openstack")
	case m.AWS != nil && m.AWS.Region == "":
		return nil, fileError(dir, MetadataFile, "aws.region is missing")
	}
	return &m, nil
}

// State is what is used of openshift-install's state file.
type State struct {
	InstallConfig struct {
		Config json.RawMessage
	} `json:"*installconfig.InstallConfig"`
	Cluster struct {
		UUID, InfraID string
	} `json:"*installconfig.ClusterID"`
	Image        ReleaseImage `json:"*rhcos.Image"`
	BootstrapKey struct {
		Priv []byte
	} `json:"*tls.BootstrapSSHKeyPair"`
}

// ReleaseImage is the release's own operating system image: on AWS an AMI, with
// ",REGION" if it must be copied from there, and on OpenStack a URL or a name.
type ReleaseImage struct {
	ControlPlane, Compute string
}

// UnmarshalJSON also takes the plain string of older releases.
func (r *ReleaseImage) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &r.ControlPlane) == nil {
		r.Compute = r.ControlPlane
		return nil
	}
	type fields ReleaseImage
	return json.Unmarshal(data, (*fields)(r))
}

// readState returns the zero State if there is no such file, or an error.
func readState(dir string) (State, error) {
	var state State
	if _, err := readJSON(dir, StateFile, &state); err != nil {
		return State{}, unlessMissing(err)
	}
	return state, nil
}

// ReadBootstrapSSHKey returns the PEM private key that can log in to the
// bootstrap machine, from the state file alone. Without that file it returns nil.
func ReadBootstrapSSHKey(dir string) ([]byte, error) {
	state, err := readState(dir)
	return state.BootstrapKey.Priv, err
}
