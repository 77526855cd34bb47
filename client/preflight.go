package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/model"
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

// runningClusterCheck refuses to build on a cluster that may be running. The
// runner makes it, ahead of the others.
const runningClusterCheck = "running-cluster"

// preflight resolves the job's description and runs the checks. The report may
// be nil beside an error.
func (s *session) preflight(ctx context.Context, skip []string) (*preflight.Report, error) {
	job, options := s.job, preflight.Options{Skip: skip, Timeout: s.timeouts.Preflight}
	checks := slices.Concat(
		offline.ProblemChecks(job.Description.Problems),
		offline.AssetChecks(job.Assets, time.Now(), s.timeouts.Bootstrap),
		[]preflight.Check{{Name: runningClusterCheck, Run: func(context.Context) ([]preflight.Finding, error) { return nil, nil }}},
	)
	resolveErr := s.resolve(ctx)
	if resolveErr == nil {
		checks = append(checks, job.Cloud.Checks(job.Assets, job.Description)...)
	} else {
		// The cloud's checks need a resolved description, but the others can still speak.
		options.Skip = slices.DeleteFunc(slices.Clone(options.Skip), func(name string) bool {
			return !slices.ContainsFunc(checks, func(c preflight.Check) bool { return c.Name == name })
		})
	}
	report, err := s.runChecks(ctx, checks, options)
	return report, errors.Join(resolveErr, err)
}

func (s *session) resolve(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, s.timeouts.Preflight)
	defer cancel()
	err := s.job.Cloud.Resolve(limited, s.job.Description)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("the cloud did not describe what the cluster uses within --preflight-timeout %s: %w", s.timeouts.Preflight, err)
	}
	return model.AsConfigError(err)
}

// runChecks logs the notes and warnings, and returns the failures as its error.
func (s *session) runChecks(ctx context.Context, checks []preflight.Check, options preflight.Options) (*preflight.Report, error) {
	report, err := preflight.Run(ctx, checks, options)
	if err != nil {
		return nil, err
	}
	report.Log(s.log)
	return report, report.Err()
}
