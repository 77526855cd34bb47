package main

import (
	"context"

	"github.com/urfave/cli/v2"

	"provisioner/internal/cloud"
)

func preflightFlags() []cli.Flag { return nil }

// runPreflight resolves the job's description and runs the checks.
func runPreflight(ctx context.Context, _ *session, job cloud.Job) error {
	return job.Cloud.Resolve(ctx, job.Description)
}
