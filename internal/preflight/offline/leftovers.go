package offline

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/installconfig"
	"provisioner/internal/preflight"
)

// checkLeftovers names the inputs that lie in the directory and that the cluster
// will never see. openshift-install removes those that it takes in.
func checkLeftovers(a *assets.Assets) ([]preflight.Finding, error) {
	names, err := leftoverNames(a.Dir)
	var lost []string
	for _, name := range names {
		content, readErr := assets.ReadFile(a.Dir, name)
		err = errors.Join(err, readErr)
		_, namesake := a.Files[name]
		switch {
		case readErr != nil || holds(a, content):
		case namesake:
			lost = append(lost, name+" (differs)")
		default:
			lost = append(lost, name)
		}
	}
	switch {
	case len(lost) > 0:
		return []preflight.Finding{finding(preflight.Failure,
			"Add such files after `create manifests` and before `create ignition-configs`, in an empty directory. If the cluster should not have them, move them away.",
			"in the directory but not in %s, so without effect: %s", assets.BootstrapFile, strings.Join(lost, ", "))}, err
	case len(names) > 0 && err == nil:
		return []preflight.Finding{finding(preflight.Note, "", "every manifest in the directory is in %s", assets.BootstrapFile)}, nil
	}
	return nil, err
}

func leftoverNames(dir string) ([]string, error) {
	var names []string
	for _, folder := range []string{"manifests", "openshift", "tls"} {
		entries, err := os.ReadDir(filepath.Join(dir, folder))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return names, err
		}
		for _, entry := range entries {
			// Archives from macOS add a hidden twin to each file.
			name, hidden := folder+"/"+entry.Name(), strings.HasPrefix(entry.Name(), ".")
			if !entry.IsDir() && !hidden && (assets.IsManifest(name) || name == assets.SigningKeyFile) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// holds reports whether bootstrap.ign has a text, under any name and with any line ends.
func holds(a *assets.Assets, text []byte) bool {
	plain := func(text []byte) []byte {
		return bytes.TrimSpace(bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n")))
	}
	text = plain(text)
	return slices.ContainsFunc(lo.Values(a.Files), func(baked []byte) bool { return bytes.Equal(plain(baked), text) })
}

// checkInstallConfig compares an install-config.yaml that was put back, and
// perhaps edited, with the one that is built.
func checkInstallConfig(a *assets.Assets) ([]preflight.Finding, error) {
	content, err := assets.ReadFile(a.Dir, assets.InstallConfigFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	leftover, err := installconfig.Parse(assets.InstallConfigFile, content)
	if err != nil {
		return nil, err
	}
	const hazard = "Move it out of the directory: while it is there, another `openshift-install create` discards the manifests."
	differences := installconfig.Differences(leftover, a.Config)
	if len(differences) == 0 {
		return []preflight.Finding{finding(preflight.Note, hazard,
			"%s agrees with the assets in every field that shapes the infrastructure", assets.InstallConfigFile)}, nil
	}
	return []preflight.Finding{finding(preflight.Failure,
		"To build what the file says, generate the assets from it in an empty directory. To build the assets as they are, move the file away.",
		"%s is not what would be built; it differs from the assets in:\n      %s",
		assets.InstallConfigFile, strings.Join(differences, "\n      "))}, nil
}
