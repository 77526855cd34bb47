package openstack

import (
	"context"
	"net/url"
	"strings"

	"provisioner/internal/sweep"
)

// egressOwner is the device owner of a port that reserves an egress IP. Its
// device is this, an underscore and the ID of the server that has the address.
const egressOwner = "OpenShiftEgressIP"

func egressServerID(port object) string { return strings.TrimPrefix(port.DeviceID, egressOwner+"_") }

func (s *Session) projectEgressPorts(ctx context.Context) ([]object, error) {
	found, err := s.inProject(ctx, ports(), url.Values{"device_owner": {egressOwner}})
	return filter(found, func(port object) bool { return port.DeviceOwner == egressOwner }), err
}

// guestEgressPorts are those on the user's networks, where other clusters have
// such ports too and only the server shows whose one is.
func (c *Cloud) guestEgressPorts(h *holdings) []object {
	return filter(h.projectEgressPorts, func(port object) bool { return !h.hosts(port) && !c.owns(port) })
}

// egressPreparations tag a server's egress ports, since the proof goes with it.
func (c *Cloud) egressPreparations(h *holdings, v server) (steps []func(context.Context) error) {
	for _, port := range filter(c.guestEgressPorts(h), func(port object) bool { return egressServerID(port) == v.ID }) {
		steps = append(steps, func(ctx context.Context) error { return ignoreNotFound(c.addTag(ctx, ports(), port, c.tag())) })
	}
	return steps
}

// egressItems goes by earlier listings too. As its servers die, the cluster
// moves the addresses to others, which may be gone by the next listing.
func (c *Cloud) egressItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, port := range c.guestEgressPorts(h) {
		if id := egressServerID(port); c.isOwnServer(h, id) || h.seen[id] {
			items = append(items, c.objectItem(ports(), port, "reserves an egress IP for the cluster's server "+id, KindServer))
		}
	}
	return items
}
