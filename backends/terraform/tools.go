package terraform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/internal/cluster"
	"provisioner/internal/progress"
	"provisioner/internal/tools"
	"provisioner/internal/workdir"
)

// toolbox finds and installs the program and the providers.
type toolbox struct {
	options Options
	store   *tools.Store
	log     *slog.Logger
}

func newToolbox(options Options, log *slog.Logger) toolbox {
	return toolbox{options, tools.NewStore(log), log}
}

// Tools returns what a platform needs: Terraform, then its provider. Once both
// are in the tool directory, the backend downloads nothing.
func Tools(platform cluster.Platform, m Module, options Options, log *slog.Logger) []tools.Tool {
	box := newToolbox(options, log)
	provider := providerTool(m.Provider())
	provider.Install = func(ctx context.Context, dir string) error {
		work := filepath.Join(dir, "work")
		f, err := moduleFiles(m, cluster.Identity{Platform: platform}, providerOnly)
		if err := errors.Join(err, workdir.WriteTree(work, f)); err != nil {
			return err
		}
		program, err := box.start(ctx, work, cli.Environment(os.Environ()))
		if err != nil {
			return err
		}
		fetched, err := box.fetchProvider(ctx, program, work, m.Provider(), "")
		if err != nil {
			return err
		}
		return errors.Join(copyProgram(fetched, filepath.Join(dir, provider.Name)), os.RemoveAll(work))
	}
	program := box.terraformTool()
	if _, err := exec.LookPath("terraform"); err != nil && program.Path == "" {
		program.Path, _ = exec.LookPath("tofu") // which serves as well, if it is there
	}
	return []tools.Tool{program, provider}
}

func (t toolbox) terraformTool() tools.Tool {
	return tools.Tool{Name: "terraform", Version: pinnedVersion, Path: t.options.Program, Install: t.download}
}

// providerTool has the version in its name, so one on PATH is the right one too.
func providerTool(p module.Provider) tools.Tool {
	return tools.Tool{Name: "terraform-provider-" + p.Type + "_v" + p.Version, Version: p.Version}
}

// start takes the program from the flag, else PATH, else the tool directory.
func (t toolbox) start(ctx context.Context, dir string, env map[string]string) (*cli.CLI, error) {
	tool := t.terraformTool()
	for _, name := range []string{"terraform", "tofu"} {
		onPath, err := exec.LookPath(name)
		if err != nil || tool.Path != "" {
			continue
		}
		program, err := cli.New(ctx, onPath, dir, env, t.log)
		if !errors.Is(err, cli.ErrTooOld) {
			return program, err
		}
		t.log.Warn(err.Error() + ", so it is not used")
	}
	location, err := t.store.Find(tool)
	if errors.Is(err, tools.ErrNotFound) || location.Source == tools.FromPath {
		location.Path, err = t.store.Install(ctx, tool)
	}
	if err != nil {
		return nil, err
	}
	return cli.New(ctx, location.Path, dir, env, t.log)
}

// initialise runs init with the provider in the tool directory. If that has
// none, Terraform gets it its own way, and a download is kept for next time.
func (t toolbox) initialise(ctx context.Context, program *cli.CLI, dir string, p module.Provider, settings string) error {
	tool := providerTool(p)
	location, err := t.store.Find(tool)
	if err == nil {
		const mirror = "plugins"
		if err := linkMirror(filepath.Join(dir, mirror), p, location.Path); err != nil {
			return err
		}
		return program.Init(ctx, mirror, settings)
	}
	if !errors.Is(err, tools.ErrNotFound) {
		return err
	}
	fetched, err := t.fetchProvider(ctx, program, dir, p, settings)
	if err != nil {
		return err
	}
	// Terraform links to a mirror or a cache on this machine instead of copying.
	if info, err := os.Lstat(filepath.Dir(fetched)); err != nil || !info.IsDir() {
		return err
	}
	tool.Install = func(_ context.Context, dir string) error { return copyProgram(fetched, filepath.Join(dir, tool.Name)) }
	kept, err := t.store.Install(ctx, tool)
	if err != nil {
		return err
	}
	// The asset directory may be one where programs cannot run.
	return errors.Join(os.Remove(fetched), os.Symlink(kept, fetched))
}

// fetchProvider runs init as the user's Terraform is set up, and returns the
// path of the provider's program.
func (t toolbox) fetchProvider(ctx context.Context, program *cli.CLI, dir string, p module.Provider, settings string) (string, error) {
	wait := progress.StartWait(t.log, fmt.Sprintf("Terraform to install its %s provider %s", p.Type, p.Version))
	defer wait.End()
	ctx, cancel := context.WithTimeoutCause(ctx, downloadTimeout, fmt.Errorf("the %s provider was not installed within %s", p.Type, downloadTimeout))
	defer cancel()
	err := program.Init(ctx, "", settings)
	if cli.LacksProvider(err) {
		return "", fmt.Errorf("%w\nWithout a way to the registry, name a mirror in the file that TF_CLI_CONFIG_FILE points at, "+
			"or set %s to a directory that `provisioner tools install` filled", err, tools.DirVariable)
	}
	if err != nil {
		return "", err
	}
	// The folder's own path may look like a pattern.
	installed := filepath.Join(dir, ".terraform", "providers")
	matches, err := fs.Glob(os.DirFS(installed), path.Join("*", packagePath(p), "terraform-provider-"+p.Type+"*"))
	if len(matches) != 1 {
		return "", errors.Join(err, fmt.Errorf("terraform init left %d programs of the %s provider in %s", len(matches), p.Type, installed))
	}
	return filepath.Join(installed, matches[0]), nil
}

func packagePath(p module.Provider) string {
	return path.Join(p.Namespace, p.Type, p.Version, runtime.GOOS+"_"+runtime.GOARCH)
}

// linkMirror lays out a file system mirror that holds one provider, under the
// host that Terraform takes its address to mean and under OpenTofu's.
func linkMirror(dir string, p module.Provider, program string) error {
	for _, host := range []string{"registry.terraform.io", "registry.opentofu.org"} {
		folder := filepath.Join(dir, host, packagePath(p))
		if err := errors.Join(os.MkdirAll(folder, 0o700), os.Symlink(program, filepath.Join(folder, filepath.Base(program)))); err != nil {
			return err
		}
	}
	return nil
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return tools.WriteProgram(to, source)
}
