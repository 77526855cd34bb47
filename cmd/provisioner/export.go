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

	"github.com/urfave/cli/v2"

	"provisioner/internal/workdir"
	"provisioner/stages"
)

func exportCommand() command {
	return command{
		name:  "export",
		usage: "write the Terraform module with its variables, or the manifests",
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
	} else {
		fmt.Fprintln(w, "Secrets, such as the bootstrap machine's user data, were left out;\n--include-secrets writes them.")
	}
}

func export(ctx context.Context, s *session) (result, error) {
	r := exportResult{Directory: s.cli.String("to"), Secrets: s.cli.Bool("include-secrets")}
	if r.Directory == "" {
		return nil, usageError(s.cli, "--to is missing")
	}
	if entries, err := os.ReadDir(r.Directory); len(entries) > 0 {
		return nil, configError(fmt.Errorf("%s is not empty; nothing was written", r.Directory))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, configError(err)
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
	render := exportTerraform
	if r.Backend == backendCAPI {
		render = exportCAPI
	}
	files, err := render(ctx, job, r.Secrets)
	if err != nil {
		return nil, err
	}
	r.Files = slices.Sorted(maps.Keys(files))
	for _, name := range r.Files {
		if err := workdir.WriteFile(filepath.Join(r.Directory, name), files[name]); err != nil {
			return nil, err
		}
	}
	return r, nil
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
