package openstack

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// This file finds what the cluster leaves on the user's networks.

// sharedTag is what openshift-install leaves on the user's network, and on the
// ports that the user made for the VIPs of a dual-stack cluster.
func (c *Cloud) sharedTag(in collection) string {
	return c.infraID + lo.Ternary(in == ports(), "-dual-stack-vips-port", "-primaryClusterNetwork")
}

func (c *Cloud) shared(ctx context.Context, in collection) ([]object, error) {
	found, err := c.inProject(ctx, in, url.Values{"tags": {c.sharedTag(in)}})
	return filter(found, func(o object) bool { return slices.Contains(o.Tags, c.sharedTag(in)) && !c.owns(o) }), err
}

func (h *observation) sharedItem(in collection, o object) sweep.Item {
	item := h.objectItem(in, o, "tag "+h.sharedTag(in))
	item.Shared, item.Bootstrap, item.Remove = true, false, removal(h.network, in.path, o.ID, "tags", h.sharedTag(in))
	return item
}

func (h *observation) sharedItems() []sweep.Item {
	items := mapped(h.sharedNetworks, func(network object) sweep.Item { return h.sharedItem(networks(), network) })
	for _, port := range h.sharedPorts {
		item := h.sharedItem(ports(), port)
		item.Before = every(KindSecurityGroup)
		item.Remove = inOrder(append(h.portReleases(port), item.Remove)...)
		items = append(items, item)
	}
	return items
}

// portReleases take the cluster's floating IP and its groups off the user's port.
func (h *observation) portReleases(port object) []parallel.Step {
	change := func(in collection, id string, changes fields) parallel.Step {
		return func(ctx context.Context) error { return ignoreNotFound(h.update(ctx, in, id, changes)) }
	}
	attached := filter(h.floatingIPs, func(address object) bool { return address.PortID == port.ID })
	steps := mapped(attached, func(address object) parallel.Step { return change(floatingIPs(), address.ID, fields{"port_id": nil}) })
	others := append([]string{}, lo.Without(port.SecurityGroups, ids(h.securityGroups)...)...)
	return append(steps, change(ports(), port.ID, fields{"security_groups": others}))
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
func (h *observation) egressPreparations(v server) []parallel.Step {
	return h.taggings(ports(), filter(h.outsideEgressPorts(), func(port object) bool { return egressServerID(port) == v.ID }))
}

// taggings are the steps that give objects the cluster's tag.
func (c *Cloud) taggings(in collection, objects []object) []parallel.Step {
	return mapped(objects, func(o object) parallel.Step {
		return func(ctx context.Context) error { return ignoreNotFound(c.addTag(ctx, in, o, c.tag())) }
	})
}

// egressItems goes by earlier listings too. As its servers die, the cluster
// moves the addresses to others, which may be gone by the next listing.
func (h *observation) egressItems() (items []sweep.Item) {
	for _, port := range h.outsideEgressPorts() {
		if id := egressServerID(port); h.isOwnServer(id) || h.seen[id] {
			items = append(items, h.objectItem(ports(), port, "reserves an egress IP for the cluster's server "+id, KindServer))
		}
	}
	return items
}
