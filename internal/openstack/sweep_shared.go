package openstack

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// This file finds what the cluster leaves on the user's networks.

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
