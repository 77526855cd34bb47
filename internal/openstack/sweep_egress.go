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

// egressItems are those on the user's networks, where other clusters have such
// ports too and only the server shows whose one is. As its servers die, the
// cluster moves the addresses to others, which may be gone by the next listing.
func (c *Cloud) egressItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, port := range h.projectEgressPorts {
		id := egressServerID(port)
		if h.hosts(port) || c.owns(port) || (!c.isOwnServer(h, id) && !h.seenServers[id]) {
			continue
		}
		item := c.objectItem(ports(), port, "reserves an egress IP for the cluster's server "+id)
		item.ProvenBy, item.Early = []sweep.Key{{Kind: KindServer, ID: id}}, true
		items = append(items, item)
	}
	return items
}
