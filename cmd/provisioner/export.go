package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/backends/terraform"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

func exportCommand() command {
	return command{
		name:  "export",
		usage: "write the Terraform module, or the manifests",
		examples: []string{
			"provisioner export --dir mycluster --backend=terraform --to module",
			"provisioner export --dir mycluster --backend=capi --to manifests",
		},
		flags: []cli.Flag{
			backendFlag(),
			&cli.StringFlag{Name: "to", Usage: "a new or empty `DIRECTORY`", TakesFile: true},
			&cli.BoolFlag{Name: "include-secrets", DisableDefaultText: true,
				Usage: "write the secret user data too; this stores bootstrap.ign in the cloud"},
		},
		run: export,
	}
}

type exportResult struct {
	Backend   string   `json:"backend"`
	Directory string   `json:"directory"`
	Files     []string `json:"files"`
	Secrets   bool     `json:"secrets"`
}

func (r exportResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "Wrote %s to %s.\n", count(len(r.Files), "file"), r.Directory)
	if r.Secrets {
		fmt.Fprintln(w, "They hold secrets, and the bootstrap machine's link to bootstrap.ign expires.")
		fmt.Fprintln(w, "That file is stored in the cloud until the cluster is destroyed.")
	} else {
		fmt.Fprintln(w, "Secrets, such as the bootstrap machine's user data, were left out;\n--include-secrets writes them.")
	}
	if r.Backend == backendTerraform {
		fmt.Fprintln(w, "Next:", shellquote.Join("terraform", "-chdir="+r.Directory, "init"))
	} else {
		fmt.Fprintln(w, "Next: review the files, which are numbered in the order to apply them in")
	}
}

func export(ctx context.Context, s *session) (result, error) {
	r := exportResult{Directory: s.cli.String("to"), Secrets: s.cli.Bool("include-secrets")}
	if r.Directory == "" {
		return nil, usageError(s.cli, "--to is missing")
	}
	if entries, err := os.ReadDir(r.Directory); len(entries) > 0 {
		return nil, configError(fmt.Errorf("%s is not empty; nothing was written. Give --to a new or empty directory", r.Directory))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, configError(fmt.Errorf("--to: %w", err))
	}
	var err error
	if r.Backend, err = s.effectiveBackend(); err != nil {
		return nil, err
	}
	job, err := s.loadJob(ctx)
	if err != nil {
		return nil, err
	}
	if err := job.Cloud.Resolve(ctx, job.Description); err != nil {
		return nil, configError(err)
	}
	render := terraform.Export
	if r.Backend == backendCAPI {
		render = exportCAPI
	}
	files, err := render(ctx, job, r.Secrets)
	if err != nil {
		return nil, r.failure(err, "no file was written")
	}
	r.Files = slices.Sorted(maps.Keys(files))
	for _, name := range r.Files {
		if err := workdir.WriteFile(filepath.Join(r.Directory, name), files[name]); err != nil {
			return nil, r.failure(err, r.Directory+" is incomplete, so empty it before you export again")
		}
	}
	return r, nil
}

// failure adds what a broken-off export leaves behind.
func (r exportResult) failure(err error, onDisk string) error {
	if r.Secrets {
		return fmt.Errorf("%w; %s. What was already stored in the cloud stays until the cluster is destroyed", err, onDisk)
	}
	return fmt.Errorf("%w; %s", err, onDisk)
}

// effectiveBackend is the one asked for, else the recorded one, else the default.
func (s *session) effectiveBackend() (string, error) {
	requested, err := s.requestedBackend()
	if err != nil || requested != "" {
		return requested, err
	}
	journal, err := stages.ReadJournal(s.dir)
	if err != nil || journal == nil || journal.Destroyed {
		return backendTerraform, configError(err)
	}
	return cmp.Or(journal.Backend, backendTerraform), nil
}
