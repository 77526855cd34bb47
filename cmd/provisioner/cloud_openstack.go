package main

import (
	"context"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/openstack"
)

func openOpenStack(ctx context.Context, s *session, id cluster.Identity) (cloud.Cloud, error) {
	c, err := openstack.Open(ctx, id, s.log, s.secrets)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// listOpenStack is given an Identity that holds only the place.
func listOpenStack(ctx context.Context, s *session, id cluster.Identity) ([]cloud.Summary, error) {
	return openstack.List(ctx, id.Cloud, s.log, s.secrets)
}
