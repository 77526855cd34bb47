package openstack

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/parallel"
)

// Existing is something that a backend may have made, with what it takes to
// carry on from there. Unlike Inventory, it tells states and twins apart.
type Existing struct {
	Kind, ID, Name string
	// Status is the service's own word, for a server or a volume.
	Status, Fault string
	// Parent is the network of a subnet or a port.
	Parent string
	// Used is whether another resource rests on it.
	Used bool
	// Rules are a security group's ingress rules.
	Rules []ExistingRule
	// Remove deletes it, which the service refuses while it is in use.
	Remove func(context.Context) error
}

// ExistingRule is an IPv4 ingress rule. Without CIDR and SourceID it admits all.
type ExistingRule struct {
	ID, Protocol, CIDR, SourceID string
	FromPort, ToPort             int
}

// Existing lists the cluster's network, servers and volumes, untagged ones
// included, and those of the project's server groups that begin with its ID.
func (c *Cloud) Existing(ctx context.Context) ([]Existing, error) {
	var (
		mu   sync.Mutex
		all  []Existing
		used = map[string]bool{}
	)
	add := func(e Existing, restsOn ...string) {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, e)
		for _, id := range restsOn {
			used[id] = true
		}
	}
	group, ctx := parallel.WithContext(ctx)
	for _, in := range []collection{networks(), subnets(), routers(), ports(), securityGroups(), floatingIPs()} {
		group.Go(func() error { return c.existingInNeutron(ctx, in, add) })
	}
	group.Go(func() error { return c.existingInNova(ctx, add) })
	group.Go(func() error {
		volumes, err := c.projectVolumes(ctx)
		for _, v := range volumes {
			if c.isOwnRoot(v) {
				add(Existing{Kind: KindVolume, ID: v.ID, Name: v.Name, Status: v.Status, Remove: remover(c.volume, "volumes", v.ID)})
			}
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i := range all {
		all[i].Used = all[i].Used || used[all[i].ID]
	}
	return all, nil
}

func remover(client *gophercloud.ServiceClient, path ...string) func(context.Context) error {
	return func(ctx context.Context) error { return remove(ctx, client, path...) }
}

func (c *Cloud) existingInNeutron(ctx context.Context, in collection, add func(Existing, ...string)) error {
	query := url.Values{"description": {c.tag()}}
	if in == floatingIPs() {
		query.Set("description", floatingIPDescription(c.bootstrapName()))
	}
	found, err := c.inProject(ctx, in, query)
	if err != nil {
		return err
	}
	for _, o := range filter(found, c.owns) {
		e := Existing{Kind: in.kind, ID: o.ID, Name: o.label(), Parent: o.NetworkID, Remove: remover(c.network, in.path, o.ID)}
		e.Used = o.DeviceID != "" || o.PortID != ""
		restsOn := append([]string{o.NetworkID}, o.SecurityGroups...)
		for _, ip := range o.FixedIPs {
			restsOn = append(restsOn, ip.SubnetID)
		}
		switch in {
		case securityGroups():
			e.Rules, err = c.existingRules(ctx, o.ID)
			e.Used = len(e.Rules) > 0
		case routers():
			err = c.existingInterfaces(ctx, o, add)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", in.kind, o.Name, err)
		}
		add(e, restsOn...)
	}
	return nil
}

func (c *Cloud) existingRules(ctx context.Context, groupID string) ([]ExistingRule, error) {
	type stored struct {
		ID string `json:"id"`
		groupRule
	}
	found, err := list[stored](ctx, c.network, "security-group-rules", "security_group_rules", url.Values{"security_group_id": {groupID}})
	var rules []ExistingRule
	for _, r := range found {
		if r.GroupID == groupID && r.Direction == "ingress" && r.EtherType == "IPv4" {
			rules = append(rules, ExistingRule{r.ID, r.Protocol, r.CIDR, r.SourceID, r.FromPort, r.ToPort})
		}
	}
	return rules, err
}

func (c *Cloud) existingInterfaces(ctx context.Context, router object, add func(Existing, ...string)) error {
	found, err := c.visible(ctx, ports(), url.Values{"device_id": {router.ID}})
	for _, port := range found {
		if port.DeviceID == router.ID && port.isRouterInterface() {
			add(Existing{Kind: KindRouterInterface, ID: port.ID, Name: router.Name, Parent: port.NetworkID}, router.ID)
		}
	}
	return err
}

func (c *Cloud) existingInNova(ctx context.Context, add func(Existing, ...string)) error {
	servers, err := c.ownedServers(ctx, nil)
	if err != nil {
		return err
	}
	for _, v := range servers {
		e := Existing{Kind: KindServer, ID: v.ID, Name: v.Name, Status: v.Status, Fault: v.Fault.Message, Remove: remover(c.compute, "servers", v.ID)}
		if v.TaskState == "deleting" {
			e.Status = v.TaskState
		}
		var volumes []string
		for _, attached := range v.Volumes {
			volumes = append(volumes, attached.ID)
		}
		add(e, volumes...)
	}
	groups, err := c.projectServerGroups(ctx)
	for _, g := range groups {
		if !strings.HasPrefix(g.Name, c.infraID+"-") {
			continue
		}
		e := Existing{Kind: KindServerGroup, ID: g.ID, Name: g.Name, Used: len(g.Members) > 0}
		if !e.Used { // Nova would delete it regardless
			e.Remove = remover(c.compute, "os-server-groups", g.ID)
		}
		add(e)
	}
	return err
}
