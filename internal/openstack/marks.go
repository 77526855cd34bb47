package openstack

import (
	"context"
	"fmt"
	"slices"

	"provisioner/internal/model"
)

const markPrefix = "provisioner-"

// markedGroup holds the marks. It is the one thing that every cluster has, even
// on the user's network, and that outlives any machine. It is nil before it is made.
func (c *Cloud) markedGroup(ctx context.Context) (*object, error) {
	return c.findObject(ctx, securityGroups(), c.infraID+"-master")
}

// Marks returns the marks on the control plane's security group.
func (c *Cloud) Marks(ctx context.Context) ([]model.Mark, error) {
	group, err := c.markedGroup(ctx)
	if group == nil {
		return nil, err
	}
	known := []model.Mark{model.MarkProvisioned, model.MarkBootstrapComplete, model.MarkPreserved}
	return filter(known, func(m model.Mark) bool { return slices.Contains(group.Tags, markPrefix+string(m)) }), nil
}

// Mark tags the control plane's security group.
func (c *Cloud) Mark(ctx context.Context, mark model.Mark) error {
	group, err := c.markedGroup(ctx)
	if err != nil {
		return err
	}
	if group == nil {
		return fmt.Errorf("record %q in the cloud: there is no security group %s-master", mark, c.infraID)
	}
	return c.addTag(ctx, securityGroups(), *group, markPrefix+string(mark))
}
