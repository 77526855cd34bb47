package main

import (
	"context"
	"errors"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

func openAWS(context.Context, *session, cluster.Identity) (cloud.Cloud, error) {
	return nil, errors.ErrUnsupported
}

// listAWS is given an Identity that holds only the place.
func listAWS(context.Context, *session, cluster.Identity) ([]cloud.Summary, error) {
	return nil, errors.ErrUnsupported
}
