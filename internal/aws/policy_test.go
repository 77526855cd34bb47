//go:build e2e

package aws

import (
	"context"

	"provisioner/backends"
	"provisioner/internal/sweep"
)

func (c *Cloud) destroyAll(ctx context.Context) error {
	_, err := c.Destroy(ctx, sweep.Policy{IncludeData: true})
	return err
}

func (c *Cloud) inventory(ctx context.Context) (*backends.State, error) {
	listing, err := c.Observe(ctx)
	return sweep.Policy{IncludeData: true}.State(listing), err
}
