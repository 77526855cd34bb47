package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/samber/lo"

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

// builder is one line of work, and notes what it has found or made.
type builder struct {
	*Cloud
	made []model.Resource
}

func (b *builder) note(kind, id, name string) {
	b.made = append(b.made, b.resource(kind, id, name, ""))
}

// ensureObject finds or makes an object, and sees that it is tagged.
func (b *builder) ensureObject(ctx context.Context, in collection, label string, body fields) (*object, error) {
	body["description"] = b.tag()
	body[in.labelField()] = label
	o, err := ensure(ctx, b.Session, creation[object]{
		kind: in.kind, name: label,
		find: func(ctx context.Context) (*object, error) { return b.findObject(ctx, in, label) },
		create: func(ctx context.Context) (*object, error) {
			var reply map[string]object
			err := b.send(ctx, http.MethodPost, fields{in.singular(): body}, &reply, in.path)
			return new(reply[in.singular()]), err
		},
	})
	if err != nil {
		return nil, err
	}
	b.note(in.kind, o.ID, label)
	return o, b.addTag(ctx, in, *o, b.tag())
}

// EnsureFoundation makes whatever is missing of the network, the security
// groups, the VIP ports and the server groups of o. It removes nothing.
func (c *Cloud) EnsureFoundation(ctx context.Context, o *cluster.OpenStack) (*Foundation, error) {
	f := &Foundation{NetworkID: o.Network.ID, SubnetID: o.Network.SubnetID, GroupIDs: map[string]string{}}
	network, groups, placement, vips := builder{Cloud: c}, builder{Cloud: c}, builder{Cloud: c}, builder{Cloud: c}
	// None is cancelled when another fails: that would cut a create short.
	err := cmp.Or(allOf(
		func() error { return network.ensureNetwork(ctx, o, f) },
		func() error { return groups.ensureSecurityGroups(ctx, o.SecurityGroups, f.GroupIDs) },
		func() error { return placement.ensureServerGroups(ctx, o.ServerGroups) },
	)...)
	for i := 0; err == nil && i < len(o.VIPPorts); i++ {
		err = vips.ensureVIPPort(ctx, o.VIPPorts[i], f)
	}
	f.Resources = slices.Concat(network.made, groups.made, placement.made, vips.made)
	return f, err
}

func (b *builder) ensureNetwork(ctx context.Context, o *cluster.OpenStack, f *Foundation) error {
	n := o.Network
	if n.Existing {
		return nil
	}
	network, err := b.ensureObject(ctx, networks(), n.Name, fields{"admin_state_up": true})
	if err != nil {
		return err
	}
	f.NetworkID = network.ID

	body := fields{"network_id": network.ID, "cidr": n.CIDR, "ip_version": ipVersion(n.CIDR.Addr())}
	if n.PoolStart.IsValid() {
		body["allocation_pools"] = []fields{{"start": n.PoolStart, "end": n.PoolEnd}}
	}
	if len(n.Nameservers) > 0 {
		body["dns_nameservers"] = n.Nameservers
	}
	subnet, err := b.ensureObject(ctx, subnets(), n.SubnetName, body)
	if err != nil {
		return err
	}
	f.SubnetID = subnet.ID
	if n.Router == "" {
		return nil
	}

	router, err := b.ensureObject(ctx, routers(), n.Router, fields{"external_gateway_info": fields{"network_id": o.ExternalNetworkID}})
	if err != nil {
		return err
	}
	return b.ensureInterface(ctx, router, f)
}

func ipVersion(a netip.Addr) int { return lo.Ternary(a.Is6(), 6, 4) }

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

func (b *builder) ensureVIPPort(ctx context.Context, vip cluster.VIPPort, f *Foundation) error {
	groups, err := groupIDs(f.GroupIDs, vip.SecurityGroup)
	if err != nil {
		return err
	}
	port, err := b.ensureObject(ctx, ports(), vip.Name, fields{
		"network_id": f.NetworkID, "security_groups": groups,
		"fixed_ips": []fixedIP{{SubnetID: f.SubnetID, Address: vip.Address.String()}},
	})
	if err != nil {
		return err
	}
	if !vip.FloatingIP.IsValid() {
		return nil
	}
	address, err := b.findFloatingIP(ctx, vip.FloatingIP)
	switch {
	case err != nil:
		return err
	case address == nil:
		return failuref("the project has no floating IP %s", vip.FloatingIP)
	}
	return b.attach(ctx, address, port.ID)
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
