package assets

import "encoding/json"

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

func readState(dir string) (*State, error) {
	var state State
	if err := readJSON(dir, StateFile, &state); err != nil {
		return nil, err
	}
	return &state, nil
}

// ReadBootstrapSSHKey returns the PEM private key that can log in to the
// bootstrap machine, from the state file alone. Without that file it returns nil.
func ReadBootstrapSSHKey(dir string) ([]byte, error) {
	state, err := readState(dir)
	if err != nil {
		return nil, unlessMissing(err)
	}
	return state.BootstrapKey.Priv, nil
}
