package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/internal/assets"
	"provisioner/internal/diagnosis"
)

func analyzeCommand() command {
	return command{
		name:        "analyze",
		usage:       "name the cause of a failed bootstrap from a log bundle",
		description: "Reads a bundle of provisioner's or of openshift-install's. It needs no cloud\nand no assets.",
		examples: []string{
			"provisioner analyze --dir mycluster",
			"provisioner analyze --file log-bundle-20250304102000.tar.gz",
		},
		flags: []cli.Flag{&cli.StringFlag{Name: "file", TakesFile: true,
			Usage: "the `BUNDLE`, relative to --dir", DefaultText: "the newest one there"}},
		run: runAnalyze,
	}
}

type analyzeResult struct {
	Bundle    string            `json:"bundle"`
	Diagnosis *diagnosis.Report `json:"diagnosis"`
}

func (r *analyzeResult) writeText(w io.Writer) { fmt.Fprint(w, r.Diagnosis) }

func runAnalyze(ctx context.Context, s *session) (result, error) {
	path := s.cli.String("file")
	if !s.cli.IsSet("file") {
		var err error
		if path, err = newestBundle(s.dir); err != nil {
			return nil, err
		}
		s.log.Info("analyzing " + path)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.dir, path)
	}
	// openshift-install's bundles are not free of secrets.
	s.secrets.Add(assets.ReadSecrets(s.dir)...)
	report, err := s.analyzeBundle(ctx, path)
	if err != nil {
		return nil, err
	}
	return &analyzeResult{path, report}, nil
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
