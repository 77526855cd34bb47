package client

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"provisioner/internal/assets"
	"provisioner/internal/diagnosis"
)

// AnalyzeOptions are the choices of Analyze.
type AnalyzeOptions struct {
	Dir string
	// File is the bundle, relative to Dir. The default is the newest one there.
	File string
}

// AnalyzeResult is a bundle's path, and what the bundle shows.
type AnalyzeResult struct {
	Bundle    string     `json:"bundle"`
	Diagnosis *Diagnosis `json:"diagnosis"`
}

// Analyze names the cause of a failed bootstrap from a log bundle of ours or of
// openshift-install's. It needs no cloud and no assets.
func (c *Client) Analyze(ctx context.Context, o AnalyzeOptions) (*AnalyzeResult, error) {
	return call(c, func(s *session) (_ *AnalyzeResult, err error) {
		if err := s.useDir(o.Dir); err != nil {
			return nil, err
		}
		if o.File == "" {
			if o.File, err = newestBundle(s.dir); err != nil {
				return nil, err
			}
			s.log.Info("analyzing " + o.File)
		}
		if !filepath.IsAbs(o.File) {
			o.File = filepath.Join(s.dir, o.File)
		}
		// openshift-install's bundles are not free of secrets.
		s.secrets.Add(assets.ReadSecrets(s.dir)...)
		report, err := s.analyze(ctx, o.File)
		if err != nil {
			return nil, err
		}
		return &AnalyzeResult{o.File, report}, nil
	})
}

func (s *session) analyze(ctx context.Context, path string) (*Diagnosis, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	report, err := diagnosis.Analyze(ctx, file, s.secrets)
	if err != nil {
		return nil, fmt.Errorf("analyze %s: %w", filepath.Base(path), err)
	}
	return report, nil
}

// newestBundle goes by the time in the name, which survives copying.
func newestBundle(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", fmt.Errorf("look for a log bundle: %w; check --dir, or name one with --file", err)
	}
	for _, entry := range slices.Backward(entries) {
		if matches, _ := filepath.Match("log-bundle-[0-9]*.tar.gz", entry.Name()); matches {
			return entry.Name(), nil
		}
	}
	return "", fmt.Errorf("%s has no log bundle; make one with `provisioner gather`, or name one with --file", dir)
}
