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

func (s *Session) projectLoadBalancers(ctx context.Context) ([]loadBalancer, error) {
	if s.loadBalancer == nil {
		return nil, nil
	}
	found, err := list[loadBalancer](ctx, s.loadBalancer, "lbaas/loadbalancers", "loadbalancers", url.Values{"project_id": {s.project.ID}})
	found = filter(found, func(b loadBalancer) bool { return b.ProjectID == s.project.ID && b.Status != "DELETED" })
	return found, s.skipDenied("load-balancer", err)
}

// skipDenied treats a service that the user has no role for as one that the
// cloud lacks: the cluster, which has the same credentials, made nothing there.
func (s *Session) skipDenied(service string, err error) error {
	if isDenied(err) {
		s.log.Debug("skipping the "+service+" service", "error", err)
		return nil
	}
	return err
}

func (c *Cloud) describesOwnService(description, start string) bool {
	return strings.HasPrefix(description, start) && strings.HasSuffix(description, " from cluster "+c.infraID)
}

// namesAnotherCluster reports whether a service's description says that another
// cluster made it. A controller that is given no name calls its own "kubernetes".
func (c *Cloud) namesAnotherCluster(description string) bool {
	_, name, named := strings.Cut(description, " from cluster ")
	return named && name != c.infraID && name != "kubernetes"
}

func (c *Cloud) balancerEvidence(h *holdings, b loadBalancer) string {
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
func (h *holdings) balancerAt(port object) *loadBalancer {
	return first(h.projectLoadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID })
}

func (c *Cloud) isBalancerPort(h *holdings, port object) bool {
	return slices.ContainsFunc(h.projectLoadBalancers, func(b loadBalancer) bool { return b.PortID == port.ID && c.balancerEvidence(h, b) != "" })
}

func (c *Cloud) loadBalancerItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	owners := map[string]string{} // by port
	for _, b := range h.projectLoadBalancers {
		if evidence := c.balancerEvidence(h, b); evidence != "" {
			owners[b.PortID] = b.ID
			items = append(items, sweep.Item{
				Resource: c.resource(kindLoadBalancer, b.ID, b.Name, evidence),
				Remove:   func(ctx context.Context) error { return c.removeLoadBalancer(ctx, b.ID) },
			})
		}
	}
	// An address that the user gave a service has another description, and stays.
	for _, address := range h.projectFloatingIPs {
		owner := owners[address.PortID]
		switch {
		case c.owns(address), c.namesAnotherCluster(address.Description):
		case address.PortID != "" && owner != "" && strings.HasPrefix(address.Description, serviceAddressDescription):
			item := c.objectItem(floatingIPs(), address, "made for load balancer "+owner)
			item.ProvenBy = []sweep.Key{{Kind: kindLoadBalancer, ID: owner}}
			items = append(items, item)
		case address.PortID == "" && c.describesOwnService(address.Description, serviceAddressDescription):
			items = append(items, c.objectItem(floatingIPs(), address, "description "+address.Description))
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
