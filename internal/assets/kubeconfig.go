package assets

import (
	"encoding/base64"
	"errors"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"provisioner/internal/document"
	"provisioner/internal/redact"
)

// readKubeconfig reads the file as the wait for bootstrap will, so that one
// which cannot serve is refused before anything is built.
func (a *Assets) readKubeconfig() error {
	data, err := ReadFile(a.Dir, KubeconfigFile)
	if err != nil {
		return err
	}
	// This holds the file to the limits, and says more of a syntax error than client-go.
	if _, err := document.Parse(filepath.Join(a.Dir, KubeconfigFile), data); err != nil {
		return err
	}
	config, err := clientcmd.Load(data)
	if _, damaged := errors.AsType[base64.CorruptInputError](err); damaged {
		return fileError(a.Dir, KubeconfigFile, "its certificate-authority-data, client-certificate-data or client-key-data is not base64")
	}
	if err != nil {
		return fileError(a.Dir, KubeconfigFile, "it is not a kubeconfig: %w", redact.KubeconfigError(err))
	}
	// oc login adds users of its own.
	for _, user := range config.AuthInfos {
		a.logins = append(a.logins, string(user.ClientKeyData), user.Token, user.Password)
	}
	current, err := clientcmd.NewDefaultClientConfig(*config, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return fileError(a.Dir, KubeconfigFile, "its current-context %q names no server among its clusters", config.CurrentContext)
	}
	if err != nil {
		return fileError(a.Dir, KubeconfigFile, "%w", redact.KubeconfigError(err))
	}
	a.Kubeconfig, a.KubeconfigCAs = data, current.CAData
	return nil
}
