package openstack

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// sharedTag is what openshift-install leaves on the user's network, and on the
// ports that the user made for the VIPs of a dual-stack cluster.
func (c *Cloud) sharedTag(in collection) string {
	if in == ports() {
		return c.infraID + "-dual-stack-vips-port"
	}
	return c.infraID + "-primaryClusterNetwork"
}

func (c *Cloud) shared(ctx context.Context, in collection) ([]object, error) {
	found, err := c.inProject(ctx, in, url.Values{"tags": {c.sharedTag(in)}})
	return filter(found, func(o object) bool { return slices.Contains(o.Tags, c.sharedTag(in)) && !c.owns(o) }), err
}

func (c *Cloud) sharedItem(in collection, o object) sweep.Item {
	item := c.objectItem(in, o, "tag "+c.sharedTag(in))
	item.Shared, item.Bootstrap = true, false
	item.Remove = func(ctx context.Context) error {
		return remove(ctx, c.network, in.path, o.ID, "tags", c.sharedTag(in))
	}
	return item
}

func (h *observation) sharedItems() []sweep.Item {
	items := mapped(h.sharedNetworks, func(network object) sweep.Item { return h.sharedItem(networks(), network) })
	for _, port := range h.sharedPorts {
		item := h.sharedItem(ports(), port)
		untag := item.Remove
		item.Before = every(KindSecurityGroup)
		item.Remove = func(ctx context.Context) error {
			if err := h.releasePort(ctx, port); err != nil {
				return err
			}
			return untag(ctx)
		}
		items = append(items, item)
	}
	return items
}

// releasePort takes the cluster's groups and its floating IP off the user's port.
func (h *observation) releasePort(ctx context.Context, port object) error {
	for _, address := range filter(h.floatingIPs, func(address object) bool { return address.PortID == port.ID }) {
		if err := h.send(ctx, http.MethodPut, fields{"floatingip": fields{"port_id": nil}}, nil, "floatingips", address.ID); ignoreNotFound(err) != nil {
			return err
		}
	}
	others := append([]string{}, lo.Without(port.SecurityGroups, ids(h.securityGroups)...)...)
	return ignoreNotFound(h.send(ctx, http.MethodPut, fields{"port": fields{"security_groups": others}}, nil, "ports", port.ID))
}
