package openstack

import (
	"context"
	"strings"

	"provisioner/internal/sweep"
)

// egressOwner is the device owner of a port that reserves an egress IP. Its
// device is this, an underscore and the ID of the server that has the address.
const egressOwner = "OpenShiftEgressIP"

func egressServerID(port object) string { return strings.TrimPrefix(port.DeviceID, egressOwner+"_") }

func (c *Cloud) listEgressPorts(ctx context.Context, h *observation) error {
	field, values := "device_owner", []string{egressOwner}
	if h.scope == sweep.Quick {
		field, values = "device_id", distinctValues(filter(h.servers, c.ownsServer), func(v server) string { return egressOwner + "_" + v.ID })
	}
	found, err := c.visibleWith(ctx, ports(), field, values)
	h.egressPorts = filter(found, func(port object) bool { return c.isInProject(port) && port.DeviceOwner == egressOwner })
	return err
}

// outsideEgressPorts are those on the user's networks, where other clusters have
// such ports too and only the server shows whose one is.
func (c *Cloud) outsideEgressPorts(h *observation) []object {
	return filter(h.egressPorts, func(port object) bool { return !h.hosts(port) && !c.owns(port) })
}

// egressPreparations tag a server's egress ports, since the proof goes with it.
func (c *Cloud) egressPreparations(h *observation, v server) (steps []func(context.Context) error) {
	for _, port := range filter(c.outsideEgressPorts(h), func(port object) bool { return egressServerID(port) == v.ID }) {
		steps = append(steps, func(ctx context.Context) error { return ignoreNotFound(c.addTag(ctx, ports(), port, c.tag())) })
	}
	return steps
}

// egressItems goes by earlier listings too. As its servers die, the cluster
// moves the addresses to others, which may be gone by the next listing.
func (c *Cloud) egressItems(h *observation) []sweep.Item {
	var items []sweep.Item
	for _, port := range c.outsideEgressPorts(h) {
		if id := egressServerID(port); c.isOwnServer(h, id) || h.seen[id] {
			items = append(items, c.objectItem(ports(), port, "reserves an egress IP for the cluster's server "+id, KindServer))
		}
	}
	return items
}
