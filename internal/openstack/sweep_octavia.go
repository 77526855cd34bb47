package openstack

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// The starts of the descriptions that the cluster's cloud controller writes.
const (
	serviceDescription        = "Kubernetes external service"
	serviceAddressDescription = "Floating IP for " + serviceDescription
)

type loadBalancer struct {
	ID, Name, Description string
	Tags                  []string
	ProjectID             string `json:"project_id"`
	Status                string `json:"provisioning_status"`
	NetworkID             string `json:"vip_network_id"`
	PortID                string `json:"vip_port_id"`
}

// listLoadBalancers is quick by asking only about the networks that the cluster is on.
func (h *observation) listLoadBalancers(ctx context.Context) error {
	networkIDs := lo.Union(ids(h.networks), distinctValues(h.ports, func(port object) string { return port.NetworkID }))
	queries := h.quickly(mapped(networkIDs, func(id string) url.Values { return url.Values{"vip_network_id": {id}} })...)
	if h.isDenied(KindPort) { // the networks are not all known
		queries = []url.Values{{}}
	}
	for _, query := range queries {
		query.Set("project_id", h.project.ID)
	}
	found, err := listAny(ctx, h.loadBalancer, "lbaas/loadbalancers", "loadbalancers", queries, func(b loadBalancer) string { return b.ID })
	h.loadBalancers = filter(found, func(b loadBalancer) bool { return b.ProjectID == h.project.ID && b.Status != "DELETED" })
	return err
}

// addServiceAddresses finds the floating IPs of the cluster's load balancers.
func (h *observation) addServiceAddresses(ctx context.Context) error {
	if h.scope == sweep.Full {
		return nil
	}
	own := filter(h.loadBalancers, func(b loadBalancer) bool { return b.PortID != "" && h.balancerEvidence(b) != "" })
	found, err := h.visibleWith(ctx, floatingIPs(), "port_id", distinctValues(own, func(b loadBalancer) string { return b.PortID }))
	h.floatingIPs = distinct(append(h.floatingIPs, filter(found, h.isInProject)...))
	return err
}

func (c *Cloud) describesOwnService(description, start string) bool {
	return strings.HasPrefix(description, start) && strings.HasSuffix(description, " from cluster "+c.infraID)
}

// namedCluster returns the cluster that a service's description names, if any.
// A controller that is given no name calls its own "kubernetes".
func namedCluster(description string) string {
	if _, name, _ := strings.Cut(description, " from cluster "); name != "kubernetes" {
		return name
	}
	return ""
}

func (c *Cloud) namesAnotherCluster(description string) bool {
	name := namedCluster(description)
	return name != "" && name != c.infraID
}

func (h *observation) balancerEvidence(b loadBalancer) string {
	switch {
	case slices.Contains(b.Tags, h.tag()):
		return "tag " + h.tag()
	case b.Description == h.tag(), h.describesOwnService(b.Description, serviceDescription):
		return "description " + b.Description
	case strings.HasPrefix(b.Description, serviceDescription) && hasID(h.networks, b.NetworkID) && !h.namesAnotherCluster(b.Description):
		return "a Kubernetes service's, on the cluster's network"
	}
	return ""
}

// balancerAt returns the load balancer whose address a port holds, or nil.
func (h *observation) balancerAt(port object) *loadBalancer {
	return first(h.loadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID })
}

func (h *observation) isBalancerPort(port object) bool {
	return slices.ContainsFunc(h.loadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID && h.balancerEvidence(b) != "" })
}

func (h *observation) loadBalancerItems() (items []sweep.Item) {
	owners := map[string]string{} // by port
	for _, b := range h.loadBalancers {
		if evidence := h.balancerEvidence(b); evidence != "" {
			owners[b.PortID] = b.ID
			resource := h.resource(kindLoadBalancer, b.ID, b.Name, evidence)
			resource.ByCluster = strings.HasPrefix(b.Description, serviceDescription)
			items = append(items, sweep.Item{Resource: resource, Remove: func(ctx context.Context) error { return h.removeLoadBalancer(ctx, b.ID) }})
		}
	}
	// An address that the user gave a service has another description, and stays.
	for _, address := range h.floatingIPs {
		owner := owners[address.PortID]
		switch {
		case h.owns(address), h.namesAnotherCluster(address.Description):
		case address.PortID != "" && owner != "" && strings.HasPrefix(address.Description, serviceAddressDescription):
			item := h.objectItem(floatingIPs(), address, "made for load balancer "+owner)
			// It goes first, so that an interrupted sweep leaves none detached.
			item.ProvenBy = []sweep.Key{{Kind: kindLoadBalancer, ID: owner}}
			items = append(items, item)
		case address.PortID == "" && h.describesOwnService(address.Description, serviceAddressDescription):
			item := h.objectItem(floatingIPs(), address, "description "+address.Description)
			item.Name, item.Data = address.FloatingAddress, &sweep.Data{
				Reason: "the cluster kept it when its service was deleted", Command: h.command("floating", "ip", "delete", address.ID),
			}
			items = append(items, item)
		}
	}
	return items
}

func (s *Session) removeLoadBalancer(ctx context.Context, id string) error {
	b, err := get[loadBalancer](ctx, s.loadBalancer, "loadbalancer", "lbaas", "loadbalancers", id)
	if err != nil || b.Status == "DELETED" {
		return ignoreNotFound(err)
	}
	if !strings.HasPrefix(b.Status, "PENDING_") {
		err = remove(ctx, s.loadBalancer, "lbaas", "loadbalancers", id+"?cascade=true")
	}
	return cmp.Or(err, sweep.Pending("still "+b.Status))
}
