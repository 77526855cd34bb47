package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

func (h *observation) listFloatingIPs(ctx context.Context) (err error) {
	queries := h.quickly(url.Values{"tags": {h.tag()}}, url.Values{"description": {h.tag(), floatingIPDescription(h.bootstrapName())}})
	h.floatingIPs, err = h.inProjectAny(ctx, floatingIPs(), queries...)
	return err
}

func (h *observation) listTrunks(ctx context.Context) (err error) {
	if h.hasTrunks {
		h.trunks, err = h.inProjectAny(ctx, trunks(), h.quickly(url.Values{"tags": {h.tag()}})...)
	}
	return err
}

// hosts reports whether a port is on one of the cluster's networks or subnets.
func (h *observation) hosts(port object) bool {
	return hasID(h.networks, port.NetworkID) || lo.Some(ids(h.subnets), port.subnetIDs())
}

func (h *observation) listNetworkPorts(ctx context.Context) error {
	wanted := map[string][]string{
		"network_id": lo.Union(ids(h.networks), distinctValues(h.subnets, func(o object) string { return o.NetworkID })),
		"device_id":  ids(h.routers),
	}
	found, err := collect(ctx, lo.Keys(wanted), func(ctx context.Context, field string) ([]object, error) {
		return h.visibleWith(ctx, ports(), field, wanted[field])
	})
	h.networkPorts = distinct(filter(found, func(p object) bool { return h.hosts(p) || hasID(h.routers, p.DeviceID) }))
	return err
}

func isServiceGroup(g object) bool { return strings.HasPrefix(g.Name, "lb-sg-") }

// listServiceGroups is quick by asking only about the groups on the cluster's ports.
func (h *observation) listServiceGroups(ctx context.Context) (err error) {
	var found []object
	if h.scope == sweep.Full {
		found, err = h.inProject(ctx, securityGroups(), url.Values{"fields": {"id", "name", "description", "project_id", "tags"}})
	} else {
		onPorts := lo.Union(mapped(h.ports, func(port object) []string { return port.SecurityGroups })...)
		found, err = h.visibleWith(ctx, securityGroups(), "id", lo.Without(onPorts, ids(h.securityGroups)...))
	}
	h.serviceGroups = filter(found, func(g object) bool { return h.isInProject(g) && isServiceGroup(g) })
	return err
}

// serviceGroupEvidence claims a group that the cluster's cloud controller made
// for a load balancer. Older controllers do not name their cluster.
func (h *observation) serviceGroupEvidence(g object) string {
	switch {
	case h.owns(g): // listed by its tag
	case strings.HasSuffix(g.Description, " in cluster "+h.infraID):
		return "description " + g.Description
	case slices.ContainsFunc(h.ports, func(port object) bool { return slices.Contains(port.SecurityGroups, g.ID) }):
		return "a load balancer's group on the cluster's ports"
	}
	return ""
}

func (c *Cloud) objectItem(in collection, o object, evidence string, after ...string) sweep.Item {
	item := c.item(in.kind, o.ID, o.label(), evidence, removal(c.network, in.path, o.ID), after...)
	item.ByCluster = item.ByCluster || in == securityGroups() && isServiceGroup(o) || o.DeviceOwner == egressOwner ||
		strings.HasPrefix(o.Description, serviceAddressDescription)
	return item
}

func (h *observation) networkItems() (items []sweep.Item) {
	add := func(in collection, objects []object, after ...string) {
		for _, o := range filter(objects, h.owns) {
			items = append(items, h.objectItem(in, o, h.evidence(o), after...))
		}
	}
	add(floatingIPs(), h.floatingIPs)
	add(securityGroups(), h.securityGroups, KindServer)
	add(subnets(), h.subnets, KindRouterInterface, kindLoadBalancer)
	add(networks(), h.networks, KindRouterInterface, kindLoadBalancer, KindSubnet)
	add(routers(), h.routers, KindRouterInterface, KindFloatingIP)

	for _, g := range h.serviceGroups {
		if evidence := h.serviceGroupEvidence(g); evidence != "" {
			items = append(items, h.objectItem(securityGroups(), g, evidence, KindServer, kindLoadBalancer))
		}
	}
	for _, trunk := range h.trunks {
		if h.owns(trunk) || hasID(h.ports, trunk.PortID) {
			items = append(items, h.objectItem(trunks(), trunk, cmp.Or(h.evidence(trunk), "its parent port is the cluster's"), KindServer))
		}
	}
	for _, port := range distinct(slices.Concat(h.ports, h.networkPorts)) {
		items = append(items, h.portItems(port)...)
	}
	return items
}

// portItems returns nothing for a port that goes with its router, network,
// load balancer or share.
func (h *observation) portItems(port object) []sweep.Item {
	switch {
	case port.isRouterInterface() && h.hosts(port):
		return []sweep.Item{h.interfaceItem(port)}
	case port.isRouterInterface():
		return []sweep.Item{obstacle(KindPort, port.ID, port.Name, "it joins someone else's subnet to the cluster's router; remove that interface",
			sweep.Key{Kind: KindRouter, ID: port.DeviceID})}
	case strings.HasPrefix(port.DeviceOwner, "network:"), h.isBalancerPort(port), h.isSharePort(port):
		return nil
	}

	var holds []sweep.Key
	if h.hosts(port) {
		holds = every(KindRouterInterface, KindSubnet, KindNetwork)
	}
	evidence := cmp.Or(h.evidence(port), h.unmarkedPortEvidence(port))
	if evidence == "" {
		why := fmt.Sprintf("it is on the cluster's network and belongs to %s; remove it", h.portUser(port))
		return []sweep.Item{obstacle(KindPort, port.ID, port.Name, why, holds...)}
	}
	for _, id := range port.SecurityGroups {
		holds = append(holds, sweep.Key{Kind: KindSecurityGroup, ID: id})
	}
	// Neutron detaches the user's floating IP from a port that is deleted.
	item := h.objectItem(ports(), port, evidence, KindServer, kindTrunk)
	item.Before, item.ByCluster = holds, item.ByCluster || h.isMadeByCluster(port.DeviceID)
	// The port is the only proof that such a group is ours, so pass that on.
	proven := filter(h.serviceGroups, func(g object) bool { return slices.Contains(port.SecurityGroups, g.ID) })
	item.Remove = inOrder(append(h.taggings(securityGroups(), proven), item.Remove)...)
	return []sweep.Item{item}
}

// unmarkedPortEvidence claims an unmarked port on the cluster's own network, if nobody
// else uses it or has marked it.
func (h *observation) unmarkedPortEvidence(port object) string {
	marked := slices.ContainsFunc(append([]string{port.Description}, port.Tags...), func(tag string) bool { return strings.HasPrefix(tag, ownerKey+"=") })
	switch {
	case marked || port.ProjectID != h.project.ID:
		return ""
	case h.balancerAt(port) != nil: // Octavia's OVN provider gives its ports no device
		return ""
	case port.DeviceID == "" && port.DeviceOwner == "" && !h.isDenied(kindLoadBalancer):
		return "unused on the cluster's network"
	case h.isOwnServer(port.DeviceID):
		return "joins the cluster's server to its network"
	case port.DeviceOwner == egressOwner && !h.isForeignServer(egressServerID(port)):
		return "reserves an egress IP on the cluster's network"
	}
	return ""
}

func (h *observation) portUser(port object) string {
	if v := h.server(port.DeviceID); v != nil {
		return "server " + v.Name + " (" + v.ID + ")"
	}
	if b := h.balancerAt(port); b != nil {
		return "load balancer " + b.Name + " (" + b.ID + ")"
	}
	if h.isDenied(kindLoadBalancer) && port.DeviceOwner+port.DeviceID == "" {
		return "someone unknown, perhaps a load balancer, which cannot be listed"
	}
	return cmp.Or(strings.TrimSpace(port.DeviceOwner+" "+port.DeviceID), "another cluster or project")
}

// interfaceItem detaches the cluster's subnet from a router, whoever's that is.
func (h *observation) interfaceItem(port object) sweep.Item {
	router := cmp.Or(first(h.routers, func(r object) bool { return r.ID == port.DeviceID }), &object{})
	detach := func(ctx context.Context) error {
		return ignoreNotFound(h.send(ctx, http.MethodPut, fields{"port_id": port.ID}, nil, "routers", port.DeviceID, "remove_router_interface"))
	}
	return h.item(KindRouterInterface, port.ID, router.Name, "joins the cluster's subnet to router "+port.DeviceID, detach, kindLoadBalancer)
}
