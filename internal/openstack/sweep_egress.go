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

func (h *observation) listEgressPorts(ctx context.Context) error {
	field, values := "device_owner", []string{egressOwner}
	if h.scope == sweep.Quick {
		field, values = "device_id", distinctValues(filter(h.servers, h.ownsServer), func(v server) string { return egressOwner + "_" + v.ID })
	}
	found, err := h.visibleWith(ctx, ports(), field, values)
	h.egressPorts = filter(found, func(port object) bool { return h.isInProject(port) && port.DeviceOwner == egressOwner })
	return err
}

// outsideEgressPorts are those on the user's networks, where other clusters have
// such ports too and only the server shows whose one is.
func (h *observation) outsideEgressPorts() []object {
	return filter(h.egressPorts, func(port object) bool { return !h.hosts(port) && !h.owns(port) })
}

// egressPreparations tag a server's egress ports, since the proof goes with it.
func (h *observation) egressPreparations(v server) (steps []func(context.Context) error) {
	for _, port := range filter(h.outsideEgressPorts(), func(port object) bool { return egressServerID(port) == v.ID }) {
		steps = append(steps, func(ctx context.Context) error { return ignoreNotFound(h.addTag(ctx, ports(), port, h.tag())) })
	}
	return steps
}

// egressItems goes by earlier listings too. As its servers die, the cluster
// moves the addresses to others, which may be gone by the next listing.
func (h *observation) egressItems() []sweep.Item {
	var items []sweep.Item
	for _, port := range h.outsideEgressPorts() {
		if id := egressServerID(port); h.isOwnServer(id) || h.seen[id] {
			items = append(items, h.objectItem(ports(), port, "reserves an egress IP for the cluster's server "+id, KindServer))
		}
	}
	return items
}
