package main

import (
	"context"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/sweep"
)

// runnerCloud is a cloud as the runner sees it, under one policy for data.
type runnerCloud struct {
	cloud.Cloud
	policy sweep.Policy
	left   *backends.State
}

func (c *runnerCloud) Inventory(ctx context.Context) (*backends.State, error) {
	listing, err := c.Observe(ctx)
	if err != nil {
		return nil, err
	}
	return c.policy.State(listing), nil
}

func (c *runnerCloud) Destroy(ctx context.Context) (err error) {
	c.left, err = c.Cloud.Destroy(ctx, c.policy)
	return err
}

func (c *runnerCloud) Remains() *backends.State { return c.left }
