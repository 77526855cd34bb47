package main

import (
	"context"
	"errors"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

func openOpenStack(context.Context, *session, cluster.Identity) (cloud.Cloud, error) {
	return nil, errors.ErrUnsupported
}

// listOpenStack is given an Identity that holds only the place.
func listOpenStack(context.Context, *session, cluster.Identity) ([]cloud.Summary, error) {
	return nil, errors.ErrUnsupported
}
