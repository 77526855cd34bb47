package openstackmodule

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/openstack"
)

// matcher finds the objects that the module's variables call for. Associations of
// floating IPs are not sought, since making those again changes nothing.
type matcher struct {
	*module.Matches
	existing []openstack.Existing
}

// Match implements module.Module.
func (Module) Match(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *module.Matches) error {
	project, ok := c.(*openstack.Cloud)
	if !ok {
		return fmt.Errorf("%T is not OpenStack", c)
	}
	existing, err := project.Existing(ctx)
	if err != nil {
		return err
	}
	m, o := matcher{found, existing}, d.OpenStack
	networkID := m.network(o.Network)
	for _, port := range o.VIPPorts {
		m.addKeyed("openstack_networking_port_v2.vip", openstack.KindPort, port.Name, networkID)
	}
	for _, group := range o.ServerGroups {
		m.addKeyed("openstack_compute_servergroup_v2.cluster", openstack.KindServerGroup, group.Name, "")
	}
	m.securityGroups(o)
	bootstrap := state.Address("module.bootstrap").Key(o.Bootstrap.Name)
	m.server(bootstrap+".module.server", o.Bootstrap, networkID)
	if o.BootstrapFloatingIP != "" {
		m.addKeyed(bootstrap+".openstack_networking_floatingip_v2.this", openstack.KindFloatingIP, o.BootstrapFloatingIP, "")
	}
	// The module numbers the control plane in the order of its names.
	names := slices.Sorted(slices.Values(d.ControlPlaneNames()))
	for _, s := range o.ControlPlane {
		m.server(state.Address(fmt.Sprintf("module.control_plane_%d", slices.Index(names, s.Name))).Key(s.Name), s, networkID)
	}
	return nil
}

// addKeyed is add for a block whose key is the object's name.
func (m matcher) addKeyed(block state.Address, kind, name, parent string) string {
	return m.add(block.Key(name), kind, name, parent)
}

func (m matcher) add(address state.Address, kind, name, parent string) string {
	controlPlane := kind == openstack.KindServer && !address.Bootstrap()
	return m.Add(address, lo.FilterMap(m.existing, func(e openstack.Existing, _ int) (module.Object, bool) {
		object := module.Object{ID: e.ID, Used: e.Used, Remove: e.Remove, ControlPlane: controlPlane}
		switch status := strings.ToLower(e.Status); {
		case status == "deleting":
			object.Pending = module.Deleting
		case strings.HasPrefix(status, "error"):
			object.Fault = cmp.Or(e.Fault, "its status is "+status)
		case slices.Contains([]string{"build", "creating", "downloading", "detaching"}, status):
			object.Pending = "in status " + status
		}
		return object, e.Kind == kind && e.Name == name && e.Parent == parent
	})...)
}

func (m matcher) network(n cluster.Network) string {
	if n.Existing {
		return n.ID
	}
	id := m.add("openstack_networking_network_v2.cluster[0]", openstack.KindNetwork, n.Name, "")
	m.add("openstack_networking_subnet_v2.cluster[0]", openstack.KindSubnet, n.SubnetName, id)
	if n.Router != "" {
		m.addKeyed("openstack_networking_router_v2.cluster", openstack.KindRouter, n.Router, "")
		m.addKeyed("openstack_networking_router_interface_v2.cluster", openstack.KindRouterInterface, n.Router, id)
	}
	return id
}

func (m matcher) server(parent state.Address, s cluster.Server, networkID string) {
	m.add(parent+".openstack_compute_instance_v2.this", openstack.KindServer, s.Name, "")
	m.add(parent+".openstack_networking_port_v2.this", openstack.KindPort, s.PortName, networkID)
	for i, id := range s.ExtraNetworkIDs {
		m.addKeyed(parent+".openstack_networking_port_v2.extra", openstack.KindPort, s.ExtraPortName(i), id)
	}
	if s.RootVolume != nil {
		m.add(parent+".openstack_blockstorage_volume_v3.root[0]", openstack.KindVolume, s.Name, "")
	}
}

func (m matcher) securityGroups(o *cluster.OpenStack) {
	byID := map[string]cluster.SecurityGroup{}
	for _, group := range o.SecurityGroups {
		block := module.GroupModule(group, o.Bootstrap.Name) + ".openstack_networking_secgroup_v2.this"
		if id := m.addKeyed(block, openstack.KindSecurityGroup, group.Name, ""); id != "" {
			byID[id] = group
		}
	}
	// Neutron takes a protocol's name and its number for the same.
	numbers := map[string]string{"esp": "50", "vrrp": "112"}
	for _, found := range m.existing {
		group := byID[found.ID]
		block := module.GroupModule(group, o.Bootstrap.Name) + ".openstack_networking_secgroup_rule_v2.this"
		wanted := lo.KeyBy(group.Permissions(), cluster.Permission.Key)
		for _, r := range found.Rules {
			rule := cluster.Permission{
				Protocol: cmp.Or(numbers[r.Protocol], r.Protocol), FromPort: r.FromPort, ToPort: r.ToPort,
				CIDR: r.CIDR, SourceGroup: byID[r.SourceID].Name,
			}
			if r.CIDR == "" && r.SourceID == "" {
				rule.CIDR = "0.0.0.0/0"
			}
			if ours, described := wanted[rule.Key()]; described && ours.FromPort == r.FromPort {
				m.AddUnique(block.Key(group.Name+" "+rule.Key()), r.ID)
			}
		}
	}
}
