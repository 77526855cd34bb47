package openstack

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
)

// Foundation is what the servers of a cluster are built on.
type Foundation struct {
	NetworkID, SubnetID string
	// GroupIDs holds security groups by name.
	GroupIDs map[string]string
	// Resources is what has been found or made so far, after an error too.
	Resources []model.Resource
}

func (c *Cloud) record(resources *[]model.Resource, kind, id, name string) {
	*resources = append(*resources, c.resource(kind, id, name, ""))
}

// EnsureFoundation makes whatever is missing of the network, the security
// groups, the VIP ports and the server groups of o. It removes nothing.
func (c *Cloud) EnsureFoundation(ctx context.Context, o *cluster.OpenStack) (*Foundation, error) {
	f := &Foundation{NetworkID: o.Network.ID, SubnetID: o.Network.SubnetID}
	var securityGroups, serverGroups []model.Resource
	// None is cancelled when another fails: that would cut a create short.
	err := allOf(
		func() error { return c.ensureNetwork(ctx, o, f) },
		func() (err error) {
			f.GroupIDs, err = c.ensureSecurityGroups(ctx, o.SecurityGroups, nil, &securityGroups)
			return err
		},
		func() error { return c.ensureServerGroups(ctx, o.ServerGroups, &serverGroups) },
	)
	f.Resources = append(append(f.Resources, securityGroups...), serverGroups...)
	for i := 0; err == nil && i < len(o.VIPPorts); i++ {
		err = c.ensureVIPPort(ctx, o.VIPPorts[i], f)
	}
	return f, err
}

func (c *Cloud) ensureNetwork(ctx context.Context, o *cluster.OpenStack, f *Foundation) error {
	n := o.Network
	if n.Existing {
		return nil
	}
	network, err := c.ensureObject(ctx, networks(), n.Name, fields{"admin_state_up": true})
	if err != nil {
		return err
	}
	f.NetworkID = network.ID
	c.record(&f.Resources, KindNetwork, network.ID, n.Name)

	body := fields{"network_id": network.ID, "cidr": n.CIDR, "ip_version": ipVersion(n.CIDR.Addr())}
	if n.PoolStart.IsValid() {
		body["allocation_pools"] = []fields{{"start": n.PoolStart, "end": n.PoolEnd}}
	}
	if len(n.Nameservers) > 0 {
		body["dns_nameservers"] = n.Nameservers
	}
	subnet, err := c.ensureObject(ctx, subnets(), n.SubnetName, body)
	if err != nil {
		return err
	}
	f.SubnetID = subnet.ID
	c.record(&f.Resources, KindSubnet, subnet.ID, n.SubnetName)
	if n.Router == "" {
		return nil
	}

	router, err := c.ensureObject(ctx, routers(), n.Router, fields{"external_gateway_info": fields{"network_id": o.ExternalNetworkID}})
	if err != nil {
		return err
	}
	c.record(&f.Resources, KindRouter, router.ID, n.Router)
	return c.ensureInterface(ctx, router, f)
}

func ipVersion(a netip.Addr) int {
	if a.Is6() {
		return 6
	}
	return 4
}

func (c *Cloud) ensureInterface(ctx context.Context, router *object, f *Foundation) error {
	_, err := ensure(ctx, c.Session, creation[object]{
		kind: KindRouterInterface, name: router.Name,
		find: func(ctx context.Context) (*object, error) {
			found, err := c.visible(ctx, ports(), url.Values{"device_id": {router.ID}, "network_id": {f.NetworkID}})
			return first(found, func(p object) bool { return p.NetworkID == f.NetworkID }), err
		},
		create: func(ctx context.Context) (*object, error) {
			return &object{}, c.send(ctx, http.MethodPut, fields{"subnet_id": f.SubnetID}, nil, "routers", router.ID, "add_router_interface")
		},
	})
	return err
}

func (c *Cloud) ensureVIPPort(ctx context.Context, vip cluster.VIPPort, f *Foundation) error {
	groups, err := groupIDs(f.GroupIDs, vip.SecurityGroup)
	if err != nil {
		return err
	}
	port, err := c.ensureObject(ctx, ports(), vip.Name, fields{
		"network_id": f.NetworkID, "security_groups": groups,
		"fixed_ips": []fixedIP{{SubnetID: f.SubnetID, Address: vip.Address.String()}},
	})
	if err != nil {
		return err
	}
	c.record(&f.Resources, KindPort, port.ID, vip.Name)
	if !vip.FloatingIP.IsValid() {
		return nil
	}
	address, err := c.findFloatingIP(ctx, vip.FloatingIP)
	switch {
	case err != nil:
		return err
	case address == nil:
		return failuref("the project has no floating IP %s", vip.FloatingIP)
	}
	return c.attach(ctx, address, port.ID)
}

func (s *Session) findFloatingIP(ctx context.Context, address netip.Addr) (*object, error) {
	found, err := s.inProject(ctx, floatingIPs(), url.Values{"floating_ip_address": {address.String()}})
	return first(found, func(o object) bool { return o.FloatingAddress == address.String() }), err
}

// attach never takes a floating IP away from another port.
func (s *Session) attach(ctx context.Context, address *object, portID string) error {
	switch address.PortID {
	case portID:
		return nil
	case "":
		if err := s.send(ctx, http.MethodPut, fields{"floatingip": fields{"port_id": portID}}, nil, "floatingips", address.ID); err != nil {
			return fmt.Errorf("attach floating IP %s: %w", address.FloatingAddress, err)
		}
		return nil
	}
	return failuref("floating IP %s is attached to port %s; detach it", address.FloatingAddress, address.PortID)
}
