package terraform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/process"
	"provisioner/internal/workdir"
	modules "provisioner/terraform"
)

// The files of a module, beside the embedded ones. Terraform reads all but the
// plan without being told to.
const (
	providerFile          = "provider.tf"
	providerVariablesFile = "provider.auto.tfvars.json"
	variablesFile         = "cluster.auto.tfvars.json"
	userDataFile          = "control-plane.auto.tfvars.json"
	secretsFile           = "bootstrap.auto.tfvars.json"
	importsFile           = "imports.tf"
	planFile              = "saved.tfplan"
)

// scope is how much of the module a working directory holds.
type scope int

const (
	// providerOnly is enough to delete what the state records, and
	// takes no more than metadata.json to write.
	providerOnly scope = iota
	wholeModule
)

// files maps slash-separated paths to their content.
type files map[string][]byte

func (f files) addJSON(name string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	f[name] = append(content, '\n')
	return err
}

func moduleFiles(m module.Module, id cluster.Identity, extent scope) (files, error) {
	f, root := files{}, string(id.Platform)
	err := fs.WalkDir(modules.Modules, root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, root+"/")
		if err == nil && !entry.IsDir() && m.Needs(id, name) && (extent == wholeModule || name == providerFile) {
			f[name], err = modules.Modules.ReadFile(path)
		}
		return err
	})
	return f, err
}

// variableFiles has no bootstrap machine unless bootstrapUserData is given.
func variableFiles(m module.Module, d *cluster.Description, masterIgnition, bootstrapUserData []byte) (files, error) {
	f := files{}
	err := errors.Join(
		f.addJSON(providerVariablesFile, m.ProviderVariables(d.Identity)),
		f.addJSON(variablesFile, m.Variables(d)),
		f.addJSON(userDataFile, map[string][]byte{"control_plane_user_data": masterIgnition}),
	)
	if bootstrapUserData != nil {
		err = errors.Join(err, f.addJSON(secretsFile, map[string][]byte{"bootstrap_user_data": bootstrapUserData}))
	}
	return f, err
}

func (b *Backend) workPath(elements ...string) string {
	return filepath.Join(append([]string{b.job.DataDir, "work"}, elements...)...)
}

// open leaves an initialised working directory that holds at least extent.
func (b *Backend) open(ctx context.Context, extent scope) error {
	if b.cli != nil && b.loaded >= extent {
		return nil
	}
	store, err := b.openStore()
	if err != nil {
		return err
	}
	if store.remote() {
		if err := b.openShared(ctx); err != nil {
			return err
		}
	}
	// This sets a damaged state aside, which init would fail on.
	if _, err := b.readLocalState(); err != nil {
		return err
	}
	f, err := moduleFiles(b.module, b.job.Identity, extent)
	if err != nil {
		return err
	}
	maps.Copy(f, backendFiles("local", map[string]string{"path": filepath.Join("..", store.localFile())}))
	if err := f.addJSON(providerVariablesFile, b.module.ProviderVariables(b.job.Identity)); err != nil {
		return err
	}
	b.cli = nil
	program, err := b.startIn(ctx, b.workPath(), f)
	if err != nil {
		return err
	}
	if err := newToolbox(b.options, b.job.Log).initialise(ctx, program, b.workPath(), b.module.Provider(), settingsFile); err != nil {
		return err
	}
	b.cli, b.loaded = program, extent
	return nil
}

// startIn makes dir afresh from the files, and returns the program for it.
func (b *Backend) startIn(ctx context.Context, dir string, f files) (*cli.CLI, error) {
	b.dirs = append(b.dirs, dir)
	if err := errors.Join(os.RemoveAll(dir), workdir.WriteTree(dir, f)); err != nil {
		return nil, err
	}
	login, err := b.job.Cloud.ChildEnv(ctx)
	if err != nil {
		return nil, err
	}
	env := cli.Environment(append(process.EnvWithout(b.module.Provider().EnvPrefix), login...))
	return newToolbox(b.options, b.job.Log).start(ctx, dir, env)
}

// narrow leaves an initialised working directory that holds providerOnly.
func (b *Backend) narrow(ctx context.Context) error {
	if err := b.open(ctx, providerOnly); err != nil {
		return err
	}
	b.loaded = providerOnly
	entries, err := os.ReadDir(b.workPath())
	for _, entry := range entries {
		name := entry.Name()
		configuration := strings.HasSuffix(name, ".tf") || strings.HasSuffix(name, ".tfvars.json")
		if configuration && name != providerFile && name != providerVariablesFile && name != backendFile {
			err = errors.Join(err, os.Remove(b.workPath(name)))
		}
	}
	return err
}

// Export returns the module and its variables by relative path, for a job with
// a resolved description.
//
// Without secrets it changes nothing, and the module makes no bootstrap machine.
// With them it stores bootstrap.ign in the cloud, as well as any missing image.
func Export(ctx context.Context, job cloud.Job, m Module, secrets bool) (_ map[string][]byte, err error) {
	var userData []byte
	if secrets {
		if err := job.Cloud.Prepare(ctx, job.Description); err != nil {
			return nil, err
		}
		if userData, err = job.Cloud.StageBootstrap(ctx, job.Description, job.Assets.BootstrapIgnition); err != nil {
			return nil, err
		}
	}
	exported, moduleErr := moduleFiles(m, job.Identity, wholeModule)
	variables, err := variableFiles(m, job.Description, job.Assets.MasterIgnition, userData)
	return lo.Assign(exported, variables), cmp.Or(moduleErr, err)
}
