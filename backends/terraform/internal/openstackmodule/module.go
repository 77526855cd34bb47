// Package openstackmodule is the Go side of the OpenStack root module.
package openstackmodule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/cluster"
	"provisioner/internal/openstack"
)

const (
	ownerKey = "openshiftClusterID"
	// servers.tf has a block for each server.
	largestControlPlane = 5
)

// Module implements module.Module.
type Module struct{}

// Provider implements module.Module.
func (Module) Provider() module.Provider {
	return module.Provider{Namespace: "terraform-provider-openstack", Type: "openstack", Version: "3.4.0", EnvPrefix: "OS_"}
}

// Needs implements module.Module.
func (Module) Needs(cluster.Identity, string) bool { return true }

// Check implements module.Module.
func (Module) Check(d *cluster.Description) error {
	if servers := len(d.OpenStack.ControlPlane); servers > largestControlPlane {
		return fmt.Errorf("the control plane has %d servers, and the Terraform module for OpenStack builds at most %d; "+
			"lower controlPlane.replicas and generate the assets again, or use --backend=capi", servers, largestControlPlane)
	}
	return nil
}

// ProviderVariables implements module.Module. The environment says it all.
func (Module) ProviderVariables(cluster.Identity) any { return struct{}{} }

type values = module.Values

// Variables implements module.Module.
func (Module) Variables(d *cluster.Description) any {
	o := d.OpenStack
	groups, ports, serverGroups, servers := values{}, values{}, values{}, values{o.Bootstrap.Name: server(d, o.Bootstrap, true)}
	for _, group := range o.SecurityGroups {
		groups[group.Name] = values{"bootstrap": group.Bootstrap, "rules": lo.KeyBy(group.Permissions(), cluster.Permission.Key)}
	}
	for _, vip := range o.VIPPorts {
		port := values{"address": vip.Address, "security_group": vip.SecurityGroup}
		if vip.FloatingIP.IsValid() {
			port["floating_ip"] = vip.FloatingIP
		}
		ports[vip.Name] = port
	}
	for _, group := range o.ServerGroups {
		serverGroups[group.Name] = values{"policy": group.Policy}
	}
	for _, s := range o.ControlPlane {
		servers[s.Name] = server(d, s, false)
	}
	v := module.Tagged(*o, values{
		"domain": d.Domain, "security_groups": groups, "vip_ports": ports, "server_groups": serverGroups, "servers": servers,
	})
	if o.ExternalNetwork != "" {
		v["external_network"] = values{"id": o.ExternalNetworkID, "name": o.ExternalNetwork}
	}
	if n := o.Network; n.Existing {
		v["existing_network"] = values{"id": n.ID, "subnet_id": n.SubnetID}
	} else {
		pool := values{"start": n.PoolStart, "end": n.PoolEnd}
		v["network"] = module.Tagged(n, values{"cidr": n.CIDR, "pool": pool, "nameservers": module.List(n.Nameservers)})
	}
	return v
}

func server(d *cluster.Description, s cluster.Server, bootstrap bool) values {
	ports := lo.Map(s.ExtraNetworkIDs, func(id string, i int) values {
		secured := !slices.Contains(d.OpenStack.NetworksWithoutPortSecurity, id)
		return values{"name": s.ExtraPortName(i), "network_id": id, "port_security": secured}
	})
	v := module.Tagged(s, values{"bootstrap": bootstrap, "extra_ports": ports, "extra_group_ids": module.List(s.ExtraGroupIDs)})
	if s.RootVolume != nil {
		v["root_volume"] = module.Tagged(*s.RootVolume, values{"metadata": values{ownerKey: d.InfraID}})
	}
	return v
}

var kinds = map[string]module.Kind{
	"openstack_blockstorage_volume_v3":             {Name: openstack.KindVolume, Vital: true, Disk: true},
	"openstack_compute_instance_v2":                {Name: openstack.KindServer, Vital: true},
	"openstack_compute_servergroup_v2":             {Name: openstack.KindServerGroup},
	"openstack_networking_floatingip_associate_v2": {Name: "floating-ip-association"},
	"openstack_networking_floatingip_v2":           {Name: openstack.KindFloatingIP},
	"openstack_networking_network_v2":              {Name: openstack.KindNetwork, Vital: true},
	"openstack_networking_port_v2":                 {Name: openstack.KindPort, Vital: true},
	"openstack_networking_router_interface_v2":     {Name: openstack.KindRouterInterface},
	"openstack_networking_router_v2":               {Name: openstack.KindRouter},
	"openstack_networking_secgroup_rule_v2":        {Name: "security-group-rule", Minor: true},
	"openstack_networking_secgroup_v2":             {Name: openstack.KindSecurityGroup, Vital: true},
	"openstack_networking_subnet_v2":               {Name: openstack.KindSubnet, Vital: true},
}

// Kind implements module.Module.
func (Module) Kind(resourceType string) module.Kind { return kinds[resourceType] }

// Owns implements module.Module. A server group can bear nothing but its name.
func (m Module) Owns(infraID string, instance state.Instance) bool {
	if m.Kind(instance.Address.Type()).Name == openstack.KindServerGroup {
		role, named := strings.CutPrefix(instance.Text("name"), infraID+"-")
		return named && (role == "master" || strings.HasPrefix(role, "worker"))
	}
	return instance.Text("description") == ownerKey+"="+infraID
}
