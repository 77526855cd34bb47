package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/cloud"
)

func terraformFlags() []cli.Flag { return nil }

func newTerraformBackend(*session, cloud.Job) (backends.Backend, error) {
	return nil, errors.ErrUnsupported
}

// exportTerraform returns files by relative path, for a resolved description. Without
// secrets it only reads the cloud.
func exportTerraform(_ context.Context, _ cloud.Job, _ bool) (map[string][]byte, error) {
	return nil, errors.ErrUnsupported
}
