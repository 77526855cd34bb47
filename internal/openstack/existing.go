package openstack

import (
	"context"
	"time"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// removalLimit is how long a backend waits for one of its resources to go.
const removalLimit = 10 * time.Minute

// Existing is something that a backend may have made, with what it takes to
// carry on from there.
type Existing struct {
	Kind, ID, Name string
	// Status is the service's own word, for a server or a volume.
	Status, Fault string
	// Parent is the network of a subnet or a port.
	Parent string
	// Used is whether another resource rests on it.
	Used bool
	// Rules are a security group's IPv4 ingress rules.
	Rules []GroupRule
	// Remove deletes it as a destroy would. It is nil for what a destroy leaves.
	Remove func(context.Context) error
}

// Existing is a quick listing of what a backend makes, with each item's state.
func (c *Cloud) Existing(ctx context.Context) ([]Existing, error) {
	h, err := c.observeBuilt(ctx)
	if err != nil {
		return nil, err
	}
	return c.existing(h), nil
}

func (c *Cloud) existing(h *observation) []Existing {
	var all []Existing
	used := map[string]bool{}
	for in, found := range map[collection][]object{
		networks(): h.networks, subnets(): h.subnets, routers(): h.routers, ports(): h.ports, securityGroups(): h.securityGroups, floatingIPs(): h.floatingIPs,
	} {
		for _, o := range filter(found, c.owns) {
			rules := filter(o.Rules, func(r GroupRule) bool { return r.Direction == "ingress" && r.EtherType == "IPv4" })
			all = append(all, Existing{Kind: in.kind, ID: o.ID, Name: o.label(), Parent: o.NetworkID, Rules: rules, Used: o.DeviceID+o.PortID != "" || len(rules) > 0})
			for _, id := range append(distinctValues(o.FixedIPs, func(ip fixedIP) string { return ip.SubnetID }), append(o.SecurityGroups, o.NetworkID)...) {
				used[id] = true
			}
		}
	}
	for _, port := range filter(h.networkPorts, object.isRouterInterface) {
		all = append(all, Existing{Kind: KindRouterInterface, ID: port.ID, Name: c.interfaceItem(h, port).Name, Parent: port.NetworkID, Used: true})
		used[port.DeviceID] = true
	}
	for _, v := range filter(h.servers, c.ownsServer) {
		e := Existing{Kind: KindServer, ID: v.ID, Name: v.Name, Status: v.Status, Fault: v.Fault.Message}
		if v.TaskState == "deleting" {
			e.Status = v.TaskState
		}
		all = append(all, e)
		for _, attached := range v.Volumes {
			used[attached.ID] = true
		}
	}
	for _, g := range h.serverGroups {
		all = append(all, Existing{Kind: KindServerGroup, ID: g.ID, Name: g.Name, Used: len(g.Members) > 0})
	}
	for _, v := range filter(h.volumes, c.isOwnRoot) {
		all = append(all, Existing{Kind: KindVolume, ID: v.ID, Name: v.Name, Status: v.Status, Used: len(v.Attachments) > 0})
	}

	removals := map[string]parallel.Step{}
	for _, item := range c.items(h) {
		if !item.Foreign && (item.Data == nil || item.Data.Disposable) {
			removals[item.ID] = func(ctx context.Context) error { return c.removeItem(ctx, item) }
		}
	}
	for i, e := range all {
		all[i].Used, all[i].Remove = e.Used || used[e.ID], removals[e.ID]
	}
	return all
}

func (s *Session) removeItem(ctx context.Context, item sweep.Item) error {
	return s.await(ctx, "the deletion of "+item.Kind+" "+item.Name, removalLimit, func(ctx context.Context) (string, error) {
		err := item.Remove(ctx)
		if sweep.IsPending(err) {
			return err.Error(), nil
		}
		return "", err
	})
}
