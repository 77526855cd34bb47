package openstackmodule

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/openstack"
)

const (
	serverResource = ".openstack_compute_instance_v2.this"
	portResource   = ".openstack_networking_port_v2.this"
)

// surveyor finds the objects that a set of variables calls for. Associations of
// floating IPs are not sought, since making those again changes nothing.
type surveyor struct {
	*survey.Survey
	*variables
	existing []openstack.Existing
}

// Survey implements module.Module.
func (Module) Survey(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *survey.Survey) error {
	project, ok := c.(*openstack.Cloud)
	if !ok {
		return fmt.Errorf("%T is not OpenStack", c)
	}
	existing, err := project.Existing(ctx)
	if err == nil {
		surveyor{found, render(d), existing}.claimAll(d.OpenStack.Bootstrap.Name)
	}
	return err
}

func (s surveyor) claimAll(bootstrapName string) {
	networkID := s.network()
	for name := range s.VIPPorts {
		s.claim(keyed("openstack_networking_port_v2.vip", name), openstack.KindPort, name, networkID)
	}
	for name := range s.ServerGroups {
		s.claim(keyed("openstack_compute_servergroup_v2.cluster", name), openstack.KindServerGroup, name, "")
	}
	bootstrap := keyed("module.bootstrap", bootstrapName)
	s.securityGroups(bootstrap)
	s.server(bootstrap+".module.server", bootstrapName, networkID)
	if name := s.BootstrapFloatingIP; name != "" {
		s.claim(keyed(bootstrap+".openstack_networking_floatingip_v2.this", name), openstack.KindFloatingIP, name, "")
	}
	// The module numbers the control plane in the order of its names.
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Servers)), func(name string) bool { return name == bootstrapName })
	for i, name := range names {
		s.server(keyed(state.Address(fmt.Sprintf("module.control_plane_%d", i)), name), name, networkID)
	}
}

func keyed(block state.Address, key string) state.Address { return block.Key(key) }

func (s surveyor) claim(address state.Address, kind, name, parent string) string {
	return s.Claim(address, survey.Select(s.existing, func(e openstack.Existing) (survey.Object, bool) {
		object := survey.Object{ID: e.ID, Used: e.Used, Remove: e.Remove, Precious: kind == openstack.KindServer && !address.Bootstrap()}
		switch status := strings.ToLower(e.Status); {
		case status == "deleting":
			object.Pending = survey.Deleting
		case strings.HasPrefix(status, "error"):
			object.Fault = cmp.Or(e.Fault, "its status is "+status)
		case slices.Contains([]string{"build", "creating", "downloading", "detaching"}, status):
			object.Pending = "in status " + status
		}
		return object, e.Kind == kind && e.Name == name && e.Parent == parent
	})...)
}

func (s surveyor) network() string {
	if s.Network == nil {
		return s.ExistingNetwork.ID
	}
	id := s.claim("openstack_networking_network_v2.cluster[0]", openstack.KindNetwork, s.Network.Name, "")
	s.claim("openstack_networking_subnet_v2.cluster[0]", openstack.KindSubnet, s.Network.Subnet, id)
	if router := s.Network.Router; router != "" {
		s.claim(keyed("openstack_networking_router_v2.cluster", router), openstack.KindRouter, router, "")
		s.claim(keyed("openstack_networking_router_interface_v2.cluster", router), openstack.KindRouterInterface, router, id)
	}
	return id
}

func (s surveyor) server(parent state.Address, name, networkID string) {
	wanted := s.Servers[name]
	s.claim(parent+serverResource, openstack.KindServer, name, "")
	s.claim(parent+portResource, openstack.KindPort, wanted.Port, networkID)
	for _, port := range wanted.ExtraPorts {
		s.claim(keyed(parent+".openstack_networking_port_v2.extra", port.Name), openstack.KindPort, port.Name, port.NetworkID)
	}
	if wanted.RootVolume != nil {
		s.claim(parent+".openstack_blockstorage_volume_v3.root[0]", openstack.KindVolume, name, "")
	}
}

func (s surveyor) securityGroups(bootstrap state.Address) {
	parent := func(name string) state.Address {
		if s.SecurityGroups[name].Bootstrap {
			return bootstrap + ".module.security_groups"
		}
		return "module.security_groups"
	}
	names := map[string]string{}
	for name := range s.SecurityGroups {
		if id := s.claim(keyed(parent(name)+".openstack_networking_secgroup_v2.this", name), openstack.KindSecurityGroup, name, ""); id != "" {
			names[id] = name
		}
	}
	// Neutron takes a protocol's name and its number for the same.
	numbers := map[string]string{"esp": "50", "vrrp": "112"}
	for _, group := range s.existing {
		name := names[group.ID]
		for _, r := range group.Rules {
			rule := module.Rule{
				Protocol: cmp.Or(numbers[r.Protocol], r.Protocol), FromPort: r.FromPort, ToPort: r.ToPort,
				CIDR: r.CIDR, SourceGroup: names[r.SourceID],
			}
			if r.CIDR == "" && r.SourceID == "" {
				rule.CIDR = "0.0.0.0/0"
			}
			if wanted, ours := s.SecurityGroups[name].Rules[rule.Key()]; ours && wanted.FromPort == r.FromPort {
				s.Note(keyed(parent(name)+".openstack_networking_secgroup_rule_v2.this", name+" "+rule.Key()), r.ID)
			}
		}
	}
}
