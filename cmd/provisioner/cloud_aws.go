package main

import (
	"context"

	"provisioner/internal/aws"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

func openAWS(ctx context.Context, s *session, id cluster.Identity) (cloud.Cloud, error) {
	c, err := aws.Open(ctx, id, s.log, s.secrets)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// listAWS is given an Identity that holds only the place.
func listAWS(ctx context.Context, s *session, id cluster.Identity) ([]cloud.Summary, error) {
	return aws.List(ctx, id.Region, s.log, s.secrets)
}
