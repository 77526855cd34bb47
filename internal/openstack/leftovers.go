package openstack

import (
	"context"
	"fmt"
	"slices"

	"provisioner/internal/model"
)

// RemoveFailures removes what an earlier run asked for and the cloud could not
// make, so that it is asked for again: root volumes and the bootstrap server.
// A control-plane server is never removed.
func (c *Cloud) RemoveFailures(ctx context.Context) error {
	h, err := c.observeBuilt(ctx)
	if err != nil {
		return err
	}
	for _, e := range c.existing(h) {
		if e.Kind == KindVolume && e.Status == "error" && !e.Used && e.Remove != nil {
			c.log.Warn("volume " + e.Name + " has failed and will be made again")
			if err := e.Remove(ctx); err != nil {
				return fmt.Errorf("delete volume %s: %w", e.ID, err)
			}
		}
	}
	bootstrap := soundest(filter(h.servers, func(v server) bool { return c.ownsServer(v) && v.Name == c.bootstrapName() }))
	if bootstrap == nil || !bootstrap.neverRan() {
		return nil
	}
	c.log.Warn(fmt.Sprintf("server %s has failed and will be made again: %s", bootstrap.Name, bootstrap.Fault.Message))
	return c.RemoveServer(ctx, bootstrap.Name)
}

// RemoveDuplicates removes unused namesakes of what the cluster was built with. One
// appears when the cloud finishes a request only after it has been repeated.
func (c *Cloud) RemoveDuplicates(ctx context.Context, kept []model.Resource) error {
	existing, err := c.Existing(ctx)
	if err != nil {
		return err
	}
	for _, e := range existing {
		hasNamesake := slices.ContainsFunc(kept, func(r model.Resource) bool { return r.Kind == e.Kind && r.Name == e.Name })
		if !hasNamesake || slices.ContainsFunc(kept, func(r model.Resource) bool { return r.ID == e.ID }) {
			continue
		}
		if e.Used || e.Remove == nil || (e.Kind == KindServer && e.Status != serverFailed) {
			c.log.Warn(fmt.Sprintf("there is a second %s %s, %s, which seems to be in use; look at it, or destroy will remove it", e.Kind, e.Name, e.ID))
			continue
		}
		c.log.Info(fmt.Sprintf("removing a second %s %s, %s, which a repeated request made", e.Kind, e.Name, e.ID))
		// The cluster is whole without this.
		if err := e.Remove(ctx); err != nil && ctx.Err() == nil {
			c.log.Warn(fmt.Sprintf("the second %s %s, %s, was not removed: %v; delete it, or destroy will", e.Kind, e.Name, e.ID, err))
		}
	}
	return ctx.Err()
}
