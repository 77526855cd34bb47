package openstack

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"provisioner/internal/sweep"
)

// The starts of the descriptions that the cluster's cloud controller writes.
const (
	serviceDescription        = "Kubernetes external service"
	serviceAddressDescription = "Floating IP for " + serviceDescription
)

type loadBalancer struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	ProjectID   string   `json:"project_id"`
	Tags        []string `json:"tags"`
	Status      string   `json:"provisioning_status"`
	NetworkID   string   `json:"vip_network_id"`
	PortID      string   `json:"vip_port_id"`
}

// listLoadBalancers is quick by asking only about the networks of the cluster's ports.
func (c *Cloud) listLoadBalancers(ctx context.Context, h *observation) error {
	if c.loadBalancer == nil {
		return nil
	}
	queries := []url.Values{{}}
	if h.scope == sweep.Quick {
		queries = nil
		for _, id := range distinctValues(h.ports, func(port object) string { return port.NetworkID }) {
			queries = append(queries, url.Values{"vip_network_id": {id}})
		}
	}
	found, err := collect(ctx, queries, func(ctx context.Context, query url.Values) ([]loadBalancer, error) {
		query.Set("project_id", c.project.ID)
		return list[loadBalancer](ctx, c.loadBalancer, "lbaas/loadbalancers", "loadbalancers", query)
	})
	found = filter(found, func(b loadBalancer) bool { return b.ProjectID == c.project.ID && b.Status != "DELETED" })
	h.loadBalancers = distinctBy(found, func(b loadBalancer) string { return b.ID })
	return err
}

// addServiceAddresses finds the floating IPs of the cluster's load balancers.
func (c *Cloud) addServiceAddresses(ctx context.Context, h *observation) error {
	if h.scope == sweep.Full {
		return nil
	}
	own := filter(h.loadBalancers, func(b loadBalancer) bool { return b.PortID != "" && c.balancerEvidence(h, b) != "" })
	found, err := c.visibleWith(ctx, floatingIPs(), "port_id", distinctValues(own, func(b loadBalancer) string { return b.PortID }))
	h.floatingIPs = distinct(append(h.floatingIPs, filter(found, c.isInProject)...))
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

func (c *Cloud) balancerEvidence(h *observation, b loadBalancer) string {
	switch {
	case slices.Contains(b.Tags, c.tag()):
		return "tag " + c.tag()
	case b.Description == c.tag(), c.describesOwnService(b.Description, serviceDescription):
		return "description " + b.Description
	case strings.HasPrefix(b.Description, serviceDescription) && hasID(h.networks, b.NetworkID) && !c.namesAnotherCluster(b.Description):
		return "a Kubernetes service's, on the cluster's network"
	}
	return ""
}

// balancerAt returns the load balancer whose address a port holds, or nil.
func (h *observation) balancerAt(port object) *loadBalancer {
	return first(h.loadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID })
}

func (c *Cloud) isBalancerPort(h *observation, port object) bool {
	return slices.ContainsFunc(h.loadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID && c.balancerEvidence(h, b) != "" })
}

func (c *Cloud) loadBalancerItems(h *observation) []sweep.Item {
	var items []sweep.Item
	owners := map[string]string{} // by port
	for _, b := range h.loadBalancers {
		if evidence := c.balancerEvidence(h, b); evidence != "" {
			owners[b.PortID] = b.ID
			resource := c.resource(kindLoadBalancer, b.ID, b.Name, evidence)
			resource.ByCluster = strings.HasPrefix(b.Description, serviceDescription)
			items = append(items, sweep.Item{Resource: resource, Remove: func(ctx context.Context) error { return c.removeLoadBalancer(ctx, b.ID) }})
		}
	}
	// An address that the user gave a service has another description, and stays.
	for _, address := range h.floatingIPs {
		owner := owners[address.PortID]
		switch {
		case c.owns(address), c.namesAnotherCluster(address.Description):
		case address.PortID != "" && owner != "" && strings.HasPrefix(address.Description, serviceAddressDescription):
			item := c.objectItem(floatingIPs(), address, "made for load balancer "+owner)
			// It goes first, so that an interrupted sweep leaves none detached.
			item.ProvenBy = []sweep.Key{{Kind: kindLoadBalancer, ID: owner}}
			items = append(items, item)
		case address.PortID == "" && c.describesOwnService(address.Description, serviceAddressDescription):
			item := c.objectItem(floatingIPs(), address, "description "+address.Description)
			item.Name, item.Data = address.FloatingAddress, &sweep.Data{
				Reason: "the cluster kept it when its service was deleted", Command: c.command("floating", "ip", "delete", address.ID),
			}
			items = append(items, item)
		}
	}
	return items
}

func (s *Session) removeLoadBalancer(ctx context.Context, id string) error {
	var reply struct{ LoadBalancer loadBalancer }
	err := request(ctx, s.loadBalancer, http.MethodGet, s.loadBalancer.ServiceURL("lbaas", "loadbalancers", id), nil, &reply)
	status := reply.LoadBalancer.Status
	if err != nil || status == "DELETED" {
		return ignoreNotFound(err)
	}
	if !strings.HasPrefix(status, "PENDING_") {
		err = remove(ctx, s.loadBalancer, "lbaas", "loadbalancers", id+"?cascade=true")
	}
	return cmp.Or(err, sweep.Pending("still "+status))
}
