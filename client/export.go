package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/samber/lo"

	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// ExportOptions are the choices of Export.
type ExportOptions struct {
	Dir string
	// Backend is Terraform or CAPI. The default is the recorded one, else Terraform.
	Backend string
	// To is a new or empty directory.
	To string
	// IncludeSecrets writes the user data too, and stores bootstrap.ign in the cloud.
	IncludeSecrets bool
}

// ExportResult is what Export wrote.
type ExportResult struct {
	Backend   string   `json:"backend"`
	Directory string   `json:"directory"`
	Files     []string `json:"files"`
	Secrets   bool     `json:"secrets"`
}

// Export writes the Terraform module, or the manifests.
func (c *Client) Export(ctx context.Context, o ExportOptions) (*ExportResult, error) {
	return callIn(c, o.Dir, func(s *session) (*ExportResult, error) {
		if err := checkEmpty(o.To); err != nil {
			return nil, err
		}
		if o.Backend == "" {
			journal, err := stages.ReadJournal(o.Dir)
			if err != nil {
				return nil, model.AsConfigError(err)
			}
			o.Backend = s.effectiveBackend(journal)
		}
		backend, err := findBackend(o.Backend)
		if err != nil {
			return nil, err
		}
		if err := s.loadAll(ctx); err != nil {
			return nil, err
		}
		if err := s.job.Cloud.Resolve(ctx, s.job.Description); err != nil {
			return nil, model.AsConfigError(err)
		}
		stored := lo.Ternary(o.IncludeSecrets, ". What was already stored in the cloud stays until the cluster is destroyed", "")
		files, err := backend.export(s, ctx, o.IncludeSecrets)
		if err != nil {
			return nil, fmt.Errorf("%w; no file was written%s", err, stored)
		}
		names := slices.Sorted(maps.Keys(files))
		for _, name := range names {
			if err := workdir.WriteFile(filepath.Join(o.To, name), files[name]); err != nil {
				return nil, fmt.Errorf("%w; %s is incomplete, so empty it before you export again%s", err, o.To, stored)
			}
		}
		return &ExportResult{Backend: backend.name, Directory: o.To, Files: names, Secrets: o.IncludeSecrets}, nil
	})
}

func checkEmpty(dir string) error {
	switch entries, err := os.ReadDir(dir); {
	case dir == "":
		return model.Refuse("no directory to export to was given")
	case len(entries) > 0:
		return model.Refuse("%s is not empty; nothing was written. Give --to a new or empty directory", dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return model.AsConfigError(fmt.Errorf("--to: %w", err))
	}
	return nil
}
