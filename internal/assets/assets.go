// Package assets reads the directory that openshift-install leaves. It never
// writes there.
package assets

// Assets is the content of an asset directory.
type Assets struct {
	Dir string
	// BootstrapIgnition and MasterIgnition are the files' bytes.
	BootstrapIgnition []byte
	MasterIgnition    []byte
	Kubeconfig        []byte
	// BootstrapSSHKey is a PEM private key, or nil without the state file.
	BootstrapSSHKey []byte
}
