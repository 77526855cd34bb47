package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/poll"
	"provisioner/internal/progress"
)

// Foundation is what the servers of a cluster are built on.
type Foundation struct {
	NetworkID, SubnetID string
	// GroupIDs holds security groups by name.
	GroupIDs map[string]string
	// Resources is what has been found or made so far, after an error too.
	Resources []model.Resource
}

// builder is one line of work. It notes what it has found or made, and after its
// first error it makes no further request.
type builder struct {
	*Cloud
	made []model.Resource
	err  error
}

// build runs lines of work at once, and returns the error of the first in order that
// failed. None is cancelled when another fails: that would cut a create short.
func (c *Cloud) build(ctx context.Context, lines ...func(*builder)) (made []model.Resource, err error) {
	builders := mapped(lines, func(func(*builder)) *builder { return &builder{Cloud: c} })
	err = parallel.Each(ctx, len(lines), lo.Range(len(lines)), func(_ context.Context, i int) error {
		lines[i](builders[i])
		return nil
	})
	for _, b := range builders {
		made, err = append(made, b.made...), cmp.Or(err, b.err)
	}
	return made, err
}

func (b *builder) note(kind, id, name string) {
	if b.err == nil {
		b.made = append(b.made, b.resource(kind, id, name, ""))
	}
}

// ensure returns a resource, and makes it only if find returns nil. No OpenStack create
// takes an idempotency key, so finding is the only defence against a duplicate.
func ensure[T any](ctx context.Context, b *builder, kind, name string, find, create func() (*T, error)) (none T) {
	if b.err != nil {
		return none
	}
	found, err := find()
	if err != nil {
		b.err = fmt.Errorf("look for %s %s: %w", kind, name, err)
		return none
	}
	for try := 1; found == nil; try++ {
		progress.Resource(b.log, kind, name, progress.Creating)
		made, createErr := create()
		if createErr == nil {
			progress.Resource(b.log, kind, name, progress.Created)
			return *made
		}
		// A refusal may be the work of an earlier request that arrived late, ours or
		// a killed run's: it has taken the address, the volume or the last of a quota.
		refused := !outcomeUnknown(createErr)
		if refused && try == 1 {
			found, err = find()
		} else { // the cloud may still be working on a request
			for look := 0; look < settlingLooks && found == nil && err == nil; look++ {
				if err = poll.Sleep(ctx, b.backoff(look+2)); err == nil {
					found, err = find()
				}
			}
		}
		worthRepeating := !refused || (try > 1 && isConflict(createErr))
		if found != nil {
			progress.Resource(b.log, kind, name, progress.Adopted)
		} else if err != nil || !worthRepeating || try == createTries {
			b.err = fmt.Errorf("create %s %s: %w", kind, name, errors.Join(createErr, err))
			return none
		}
	}
	return *found
}

// ensureObject finds or makes an object, and sees that it is tagged.
func (b *builder) ensureObject(ctx context.Context, in collection, label string, body fields) object {
	body["description"] = b.tag()
	body[in.labelField()] = label
	find := func() (*object, error) { return b.findObject(ctx, in, label) }
	o := ensure(ctx, b, in.kind, label, find, func() (*object, error) {
		var reply map[string]object
		err := b.send(ctx, http.MethodPost, fields{in.singular(): body}, &reply, in.path)
		return new(reply[in.singular()]), err
	})
	b.note(in.kind, o.ID, label)
	if b.err == nil {
		b.err = b.addTag(ctx, in, o, b.tag())
	}
	return o
}

// EnsureFoundation makes whatever is missing of the network, the security
// groups, the VIP ports and the server groups of o. It removes nothing.
func (c *Cloud) EnsureFoundation(ctx context.Context, o *cluster.OpenStack) (f *Foundation, err error) {
	f = &Foundation{NetworkID: o.Network.ID, SubnetID: o.Network.SubnetID, GroupIDs: map[string]string{}}
	f.Resources, err = c.build(ctx,
		func(b *builder) { b.ensureNetwork(ctx, o, f) },
		func(b *builder) { b.ensureSecurityGroups(ctx, o.SecurityGroups, f.GroupIDs) },
		func(b *builder) { b.ensureServerGroups(ctx, o.ServerGroups) })
	b := builder{c, f.Resources, err}
	for _, vip := range o.VIPPorts {
		b.ensureVIPPort(ctx, vip, f)
	}
	f.Resources = b.made
	return f, b.err
}

func (b *builder) ensureNetwork(ctx context.Context, o *cluster.OpenStack, f *Foundation) {
	n := o.Network
	if n.Existing {
		return
	}
	f.NetworkID = b.ensureObject(ctx, networks(), n.Name, fields{"admin_state_up": true}).ID
	body := fields{"network_id": f.NetworkID, "cidr": n.CIDR, "ip_version": ipVersion(n.CIDR.Addr())}
	if n.PoolStart.IsValid() {
		body["allocation_pools"] = []fields{{"start": n.PoolStart, "end": n.PoolEnd}}
	}
	if len(n.Nameservers) > 0 {
		body["dns_nameservers"] = n.Nameservers
	}
	f.SubnetID = b.ensureObject(ctx, subnets(), n.SubnetName, body).ID
	if n.Router == "" {
		return
	}
	router := b.ensureObject(ctx, routers(), n.Router, fields{"external_gateway_info": fields{"network_id": o.ExternalNetworkID}})
	ensure(ctx, b, KindRouterInterface, router.Name, func() (*object, error) {
		found, err := b.visible(ctx, ports(), url.Values{"device_id": {router.ID}, "network_id": {f.NetworkID}})
		return first(found, func(p object) bool { return p.NetworkID == f.NetworkID }), err
	}, func() (*object, error) {
		return &object{}, b.send(ctx, http.MethodPut, fields{"subnet_id": f.SubnetID}, nil, "routers", router.ID, "add_router_interface")
	})
}

func ipVersion(a netip.Addr) int { return lo.Ternary(a.Is6(), 6, 4) }

func (b *builder) ensureVIPPort(ctx context.Context, vip cluster.VIPPort, f *Foundation) {
	port := b.ensureObject(ctx, ports(), vip.Name, fields{
		"network_id": f.NetworkID, "security_groups": b.groupIDs(f.GroupIDs, vip.SecurityGroup),
		"fixed_ips": []fixedIP{{SubnetID: f.SubnetID, Address: vip.Address.String()}},
	})
	if b.err != nil || !vip.FloatingIP.IsValid() {
		return
	}
	var address *object
	if address, b.err = b.findFloatingIP(ctx, vip.FloatingIP); address == nil {
		b.err = cmp.Or(b.err, failuref("the project has no floating IP %s", vip.FloatingIP))
		return
	}
	b.attach(ctx, *address, port.ID)
}

func (s *Session) findFloatingIP(ctx context.Context, address netip.Addr) (*object, error) {
	found, err := s.inProject(ctx, floatingIPs(), url.Values{"floating_ip_address": {address.String()}})
	return first(found, func(o object) bool { return o.FloatingAddress == address.String() }), err
}

// attach never takes a floating IP away from another port.
func (b *builder) attach(ctx context.Context, address object, portID string) {
	if b.err != nil || address.PortID == portID {
		return
	}
	if address.PortID != "" {
		b.err = failuref("floating IP %s is attached to port %s; detach it", address.FloatingAddress, address.PortID)
	} else if err := b.update(ctx, floatingIPs(), address.ID, fields{"port_id": portID}); err != nil {
		b.err = fmt.Errorf("attach floating IP %s: %w", address.FloatingAddress, err)
	}
}
