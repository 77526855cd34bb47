// Package assets reads the directory that openshift-install leaves. It never
// writes there.
package assets

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/samber/lo"
	"k8s.io/client-go/tools/clientcmd"

	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/model"
	"provisioner/internal/redact"
)

// Assets is the content of an asset directory.
type Assets struct {
	Dir string
	// BootstrapIgnition and MasterIgnition are the files' bytes, less a byte
	// order mark.
	BootstrapIgnition []byte
	MasterIgnition    []byte
	Kubeconfig        []byte

	Metadata *Metadata
	// Config is the install-config that is baked into the assets.
	Config *installconfig.Config
	// Files holds what bootstrap.ign writes below /opt/openshift, by its path there.
	Files map[string][]byte
	// State is zero without the state file.
	State State
	// PointerCAs is the PEM that master.ign trusts, and worker.ign if it is there, by file name.
	PointerCAs map[string][]byte
	// KubeconfigCAs is the PEM that the current context trusts, if it is inline.
	KubeconfigCAs []byte

	pullSecret, password []byte
	// logins holds the keys, tokens and passwords of the kubeconfig's users.
	logins []string
}

const clusterConfigFile = "manifests/cluster-config.yaml"

// Load reads an asset directory. Its error is a model.ConfigError that names
// every file that is missing or malformed. What the install-config says is
// judged later, by cluster.Describe.
func Load(dir string) (*Assets, error) {
	if err := checkDirectory(dir); err != nil {
		return nil, err
	}
	a := &Assets{Dir: dir}
	if err := a.read(); err != nil {
		return nil, &model.ConfigError{Err: err}
	}
	if err := a.readConfig(); err != nil {
		return nil, err
	}
	return a, nil
}

// read takes in all that it can, whatever else is wrong.
func (a *Assets) read() error {
	var metadataErr, stateErr error
	a.Metadata, metadataErr = ReadMetadata(a.Dir)
	a.State, stateErr = readState(a.Dir)
	a.password, _ = ReadFile(a.Dir, PasswordFile) // read only so that it can be redacted
	a.PointerCAs = map[string][]byte{}
	return errors.Join(metadataErr, a.readBootstrap(), a.readPointer(MasterFile),
		unlessMissing(a.readPointer(WorkerFile)), a.readKubeconfig(), stateErr)
}

func unlessMissing(err error) error { return lo.Ternary(errors.Is(err, fs.ErrNotExist), nil, err) }

// checkDirectory explains the usual ways of pointing at the wrong directory.
func checkDirectory(dir string) error {
	exists := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	}
	var cause string
	switch info, err := os.Stat(dir); {
	case err != nil:
		return model.Refuse("the asset directory cannot be read: %w", err)
	case !info.IsDir():
		return fileError(dir, "", "it is not a directory; --dir takes the directory that holds %s", BootstrapFile)
	case exists(BootstrapFile) || exists(MasterFile):
		return nil
	case exists(MetadataFile):
		cause = "`openshift-install create cluster` deletes them, and `openshift-install create ignition-configs` leaves them"
	case exists(InstallConfigFile) || exists("manifests"):
		cause = "run `openshift-install create ignition-configs` there first"
	default:
		cause = "so is " + MetadataFile + ". Pass --dir the directory in which `openshift-install create ignition-configs` ran"
	}
	return fileError(dir, "", "%s and %s are missing; %s", BootstrapFile, MasterFile, cause)
}

// readConfig prefers bootstrap.ign's copy, which is what the cluster will see.
func (a *Assets) readConfig() (err error) {
	manifest, found := a.Files[clusterConfigFile]
	if !found {
		if len(a.State.InstallConfig.Config) == 0 {
			return fileError(a.Dir, BootstrapFile, "it lacks %s%s, and %s does not hold the install-config either",
				filesRoot, clusterConfigFile, StateFile)
		}
		a.Config, err = installconfig.ParseGenerated("install-config in "+filepath.Join(a.Dir, StateFile), a.State.InstallConfig.Config)
		return err
	}
	configMap, err := document.Parse(a.Place(clusterConfigFile), manifest)
	if err != nil {
		return err
	}
	a.Config, err = installconfig.ParseGenerated("install-config in "+filepath.Join(a.Dir, BootstrapFile),
		[]byte(configMap.Text("data", "install-config")))
	return err
}

// Place names one of Files for a message.
func (a *Assets) Place(name string) string { return filepath.Join(a.Dir, BootstrapFile) + ": " + name }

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
