package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/cloud"
)

func capiFlags() []cli.Flag { return nil }

func newCAPIBackend(*session, cloud.Job) (backends.Backend, error) {
	return nil, errors.ErrUnsupported
}

// exportCAPI returns files by relative path, for a resolved description. Without
// secrets it only reads the cloud.
func exportCAPI(_ context.Context, _ cloud.Job, _ bool) (map[string][]byte, error) {
	return nil, errors.ErrUnsupported
}
