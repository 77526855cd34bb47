package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"provisioner/internal/cloud"
	"provisioner/internal/model"
	"provisioner/internal/preflight"
	"provisioner/internal/preflight/offline"
)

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
	resolveErr := resolve(ctx, job, options.Timeout)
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

func resolve(ctx context.Context, job cloud.Job, timeout time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := job.Cloud.Resolve(limited, job.Description)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("the cloud did not describe what the cluster uses within --preflight-timeout %s: %w", timeout, err)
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
