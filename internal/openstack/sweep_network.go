package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

func (c *Cloud) listFloatingIPs(ctx context.Context, h *observation) (err error) {
	if h.scope == sweep.Full {
		h.floatingIPs, err = c.inProject(ctx, floatingIPs(), url.Values{})
		return err
	}
	var tagged, described []object
	err = parallel.Run(ctx, c.listInto(&tagged, floatingIPs(), "tags", c.tag()),
		c.listInto(&described, floatingIPs(), "description", c.tag(), floatingIPDescription(c.bootstrapName())))
	h.floatingIPs = distinct(append(tagged, described...))
	return err
}

func (c *Cloud) listTrunks(ctx context.Context, h *observation, supported bool) (err error) {
	query := url.Values{}
	if h.scope == sweep.Quick {
		query.Set("tags", c.tag())
	}
	if supported {
		h.trunks, err = c.inProject(ctx, trunks(), query)
	}
	return err
}

func ids(objects []object) []string {
	return distinctValues(objects, func(o object) string { return o.ID })
}

func hasID(objects []object, id string) bool {
	return slices.ContainsFunc(objects, func(o object) bool { return o.ID == id })
}

// hosts reports whether a port is on one of the cluster's networks or subnets.
func (h *observation) hosts(port object) bool {
	return hasID(h.networks, port.NetworkID) || slices.ContainsFunc(port.FixedIPs, func(ip fixedIP) bool { return hasID(h.subnets, ip.SubnetID) })
}

func (c *Cloud) listNetworkPorts(ctx context.Context, h *observation) error {
	networkIDs := append(ids(h.networks), distinctValues(h.subnets, func(o object) string { return o.NetworkID })...)
	slices.Sort(networkIDs)
	var onNetworks, onRouters []object
	err := parallel.Run(ctx,
		parallel.Into(&onNetworks, func(ctx context.Context) ([]object, error) {
			return c.visibleWith(ctx, ports(), "network_id", slices.Compact(networkIDs))
		}),
		parallel.Into(&onRouters, func(ctx context.Context) ([]object, error) {
			return c.visibleWith(ctx, ports(), "device_id", ids(h.routers))
		}))
	h.networkPorts = distinct(filter(append(onNetworks, onRouters...), func(p object) bool { return h.hosts(p) || hasID(h.routers, p.DeviceID) }))
	return err
}

func isServiceGroup(g object) bool { return strings.HasPrefix(g.Name, "lb-sg-") }

// listServiceGroups is quick by asking only about the groups on the cluster's ports.
func (c *Cloud) listServiceGroups(ctx context.Context, h *observation) (err error) {
	var found []object
	if h.scope == sweep.Full {
		found, err = c.inProject(ctx, securityGroups(), url.Values{"fields": {"id", "name", "description", "project_id", "tags"}})
	} else {
		var others []string
		for _, port := range h.ports {
			others = append(others, filter(port.SecurityGroups, func(id string) bool { return !hasID(h.securityGroups, id) && !slices.Contains(others, id) })...)
		}
		found, err = c.visibleWith(ctx, securityGroups(), "id", others)
	}
	h.serviceGroups = filter(found, func(g object) bool { return c.isInProject(g) && isServiceGroup(g) })
	return err
}

// serviceGroupEvidence claims a group that the cluster's cloud controller made
// for a load balancer. Older controllers do not name their cluster.
func (c *Cloud) serviceGroupEvidence(h *observation, g object) string {
	switch {
	case c.owns(g): // listed by its tag
	case strings.HasSuffix(g.Description, " in cluster "+c.infraID):
		return "description " + g.Description
	case slices.ContainsFunc(h.ports, func(port object) bool { return slices.Contains(port.SecurityGroups, g.ID) }):
		return "a load balancer's group on the cluster's ports"
	}
	return ""
}

func (c *Cloud) objectItem(in collection, o object, evidence string, after ...string) sweep.Item {
	resource := c.resource(in.kind, o.ID, o.label(), evidence)
	resource.ByCluster = resource.ByCluster || in == securityGroups() && isServiceGroup(o) || o.DeviceOwner == egressOwner ||
		strings.HasPrefix(o.Description, serviceAddressDescription)
	return sweep.Item{
		Resource: resource,
		After:    every(after...),
		Remove:   func(ctx context.Context) error { return remove(ctx, c.network, in.path, o.ID) },
	}
}

func (c *Cloud) networkItems(h *observation) []sweep.Item {
	var items []sweep.Item
	add := func(in collection, objects []object, after ...string) {
		for _, o := range filter(objects, c.owns) {
			items = append(items, c.objectItem(in, o, c.evidence(o), after...))
		}
	}
	add(floatingIPs(), h.floatingIPs)
	add(securityGroups(), h.securityGroups, KindServer)
	add(subnets(), h.subnets, KindRouterInterface, kindLoadBalancer)
	add(networks(), h.networks, KindRouterInterface, kindLoadBalancer, KindSubnet)
	add(routers(), h.routers, KindRouterInterface, KindFloatingIP)

	for _, g := range h.serviceGroups {
		if evidence := c.serviceGroupEvidence(h, g); evidence != "" {
			items = append(items, c.objectItem(securityGroups(), g, evidence, KindServer, kindLoadBalancer))
		}
	}
	for _, trunk := range h.trunks {
		if c.owns(trunk) || hasID(h.ports, trunk.PortID) {
			items = append(items, c.objectItem(trunks(), trunk, cmp.Or(c.evidence(trunk), "its parent port is the cluster's"), KindServer))
		}
	}
	for _, port := range distinct(slices.Concat(h.ports, h.networkPorts)) {
		items = append(items, c.portItems(h, port)...)
	}
	return items
}

// portItems returns nothing for a port that goes with its router, network,
// load balancer or share.
func (c *Cloud) portItems(h *observation, port object) []sweep.Item {
	switch {
	case port.isRouterInterface() && h.hosts(port):
		return []sweep.Item{c.interfaceItem(h, port)}
	case port.isRouterInterface():
		return []sweep.Item{obstacle(KindPort, port.ID, port.Name, "it joins someone else's subnet to the cluster's router; remove that interface",
			sweep.Key{Kind: KindRouter, ID: port.DeviceID})}
	case strings.HasPrefix(port.DeviceOwner, "network:"), c.isBalancerPort(h, port), c.isSharePort(h, port):
		return nil
	}

	var holds []sweep.Key
	if h.hosts(port) {
		holds = every(KindRouterInterface, KindSubnet, KindNetwork)
	}
	evidence := cmp.Or(c.evidence(port), c.unmarkedPortEvidence(h, port))
	if evidence == "" {
		why := fmt.Sprintf("it is on the cluster's network and belongs to %s; remove it", c.portHolder(h, port))
		return []sweep.Item{obstacle(KindPort, port.ID, port.Name, why, holds...)}
	}
	for _, id := range port.SecurityGroups {
		holds = append(holds, sweep.Key{Kind: KindSecurityGroup, ID: id})
	}
	// Neutron detaches the user's floating IP from a port that is deleted.
	item := c.objectItem(ports(), port, evidence, KindServer, kindTrunk)
	item.Before, item.ByCluster = holds, item.ByCluster || c.isMadeByCluster(h, port.DeviceID)
	item.Remove = func(ctx context.Context) error {
		// The port is the only proof that such a group is ours, so pass that on.
		for _, g := range filter(h.serviceGroups, func(g object) bool { return slices.Contains(port.SecurityGroups, g.ID) }) {
			if err := ignoreNotFound(c.addTag(ctx, securityGroups(), g, c.tag())); err != nil {
				return err
			}
		}
		return remove(ctx, c.network, "ports", port.ID)
	}
	return []sweep.Item{item}
}

// unmarkedPortEvidence claims an unmarked port on the cluster's own network, if nobody
// else uses it or has marked it.
func (c *Cloud) unmarkedPortEvidence(h *observation, port object) string {
	marked := slices.ContainsFunc(append([]string{port.Description}, port.Tags...), func(tag string) bool { return strings.HasPrefix(tag, ownerKey+"=") })
	switch {
	case marked || port.ProjectID != c.project.ID:
		return ""
	case h.balancerAt(port) != nil: // Octavia's OVN provider gives its ports no device
		return ""
	case port.DeviceID == "" && port.DeviceOwner == "" && !h.isDenied(kindLoadBalancer):
		return "unused on the cluster's network"
	case c.isOwnServer(h, port.DeviceID):
		return "joins the cluster's server to its network"
	case port.DeviceOwner == egressOwner && !c.isForeignServer(h, egressServerID(port)):
		return "reserves an egress IP on the cluster's network"
	}
	return ""
}

func (c *Cloud) portHolder(h *observation, port object) string {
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
func (c *Cloud) interfaceItem(h *observation, port object) sweep.Item {
	router := cmp.Or(first(h.routers, func(r object) bool { return r.ID == port.DeviceID }), &object{})
	return sweep.Item{
		Resource: c.resource(KindRouterInterface, port.ID, router.Name, "joins the cluster's subnet to router "+port.DeviceID),
		After:    every(kindLoadBalancer),
		Remove: func(ctx context.Context) error {
			return ignoreNotFound(c.send(ctx, http.MethodPut, fields{"port_id": port.ID}, nil, "routers", port.DeviceID, "remove_router_interface"))
		},
	}
}
