package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/preflight"
	"provisioner/internal/preflight/offline"
)

// ValidateOptions are the choices of Validate.
type ValidateOptions struct {
	Dir string
	// InstallConfig is a file to check in place of Dir.
	InstallConfig string
	SkipPreflight []string
	Timeouts      Timeouts
}

// ValidateResult is all that is wrong, and the cluster that would be built.
type ValidateResult struct {
	// Description is nil if there is an error among the Problems.
	Description *Description     `json:"description,omitempty"`
	Problems    []Problem        `json:"problems"`
	Preflight   *PreflightReport `json:"preflight,omitempty"`
	// Preview marks the description of a bare install-config.
	Preview bool `json:"preview"`
}

// Validate checks the assets or an install-config, offline. It fails if they
// are not valid.
func (c *Client) Validate(ctx context.Context, o ValidateOptions) (*ValidateResult, error) {
	return call(c, func(s *session) (_ *ValidateResult, err error) {
		r := &ValidateResult{Preview: o.InstallConfig != ""}
		var checks []preflight.Check
		var describeErr error
		if r.Preview {
			config, err := s.readInstallConfig(o.InstallConfig)
			if err != nil {
				r.Problems = list(document.ProblemsOf(err))
				return r, err
			}
			r.Description, describeErr = cluster.Preview(config)
		} else {
			if err := s.useDir(o.Dir); err != nil {
				return nil, err
			}
			loaded, err := assets.Load(s.dir)
			if err != nil {
				return nil, err
			}
			s.secrets.Add(loaded.Secrets()...)
			r.Description, describeErr = cluster.Describe(loaded)
			checks = offline.AssetChecks(loaded, time.Now(), o.Timeouts.WithDefaults().Bootstrap)
		}
		r.Problems = list(document.ProblemsOf(describeErr))
		if r.Description != nil {
			r.Problems = append(r.Problems, r.Description.Problems...)
		}
		checks = append(slices.Concat(offline.ProblemChecks(r.Problems), checks), offline.ShimCheck(r.Description))
		r.Preflight, err = s.runChecks(ctx, checks, preflight.Options{Skip: o.SkipPreflight})
		return r, errors.Join(describeErr, err)
	})
}

func (s *session) readInstallConfig(path string) (*installconfig.Config, error) {
	content, err := assets.ReadFile("", path)
	if err != nil {
		return nil, err
	}
	config, err := installconfig.Parse(path, content)
	s.secrets.Add(assets.ConfigSecrets(config)...)
	return config, err
}
