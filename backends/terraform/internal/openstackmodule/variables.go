package openstackmodule

import (
	"fmt"
	"net/netip"
	"slices"

	"provisioner/backends/terraform/internal/module"
	"provisioner/internal/cluster"
)

// variables mirrors variables.tf, which describes the fields.
type variables struct {
	Tag                 string                   `json:"tag"`
	Domain              string                   `json:"domain"`
	ExternalNetwork     *externalNetwork         `json:"external_network,omitempty"`
	ExistingNetwork     *existingNetwork         `json:"existing_network,omitempty"`
	Network             *network                 `json:"network,omitempty"`
	SecurityGroups      map[string]securityGroup `json:"security_groups"`
	VIPPorts            map[string]vipPort       `json:"vip_ports"`
	ServerGroups        map[string]serverGroup   `json:"server_groups"`
	Servers             map[string]server        `json:"servers"`
	BootstrapFloatingIP string                   `json:"bootstrap_floating_ip,omitempty"`
}

type externalNetwork struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type existingNetwork struct {
	ID       string `json:"id"`
	SubnetID string `json:"subnet_id"`
}

type network struct {
	Name        string       `json:"name"`
	Subnet      string       `json:"subnet"`
	CIDR        netip.Prefix `json:"cidr"`
	Pool        pool         `json:"pool,omitzero"`
	Nameservers []netip.Addr `json:"nameservers"`
	Router      string       `json:"router,omitempty"`
}

type pool struct {
	Start netip.Addr `json:"start"`
	End   netip.Addr `json:"end"`
}

type securityGroup struct {
	Bootstrap bool                   `json:"bootstrap"`
	Rules     map[string]module.Rule `json:"rules"`
}

type vipPort struct {
	Address       netip.Addr `json:"address"`
	SecurityGroup string     `json:"security_group"`
	FloatingIP    netip.Addr `json:"floating_ip,omitzero"`
}

type serverGroup struct {
	Policy string `json:"policy"`
}

type server struct {
	Bootstrap      bool              `json:"bootstrap"`
	Port           string            `json:"port"`
	ExtraPorts     []extraPort       `json:"extra_ports"`
	Flavor         string            `json:"flavor"`
	Zone           string            `json:"zone,omitempty"`
	ImageID        string            `json:"image_id"`
	ServerGroup    string            `json:"server_group,omitempty"`
	SecurityGroups []string          `json:"security_groups"`
	ExtraGroupIDs  []string          `json:"extra_group_ids"`
	Metadata       map[string]string `json:"metadata"`
	ConfigDrive    bool              `json:"config_drive"`
	RootVolume     *rootVolume       `json:"root_volume,omitempty"`
}

type extraPort struct {
	Name         string `json:"name"`
	NetworkID    string `json:"network_id"`
	PortSecurity bool   `json:"port_security"`
}

type rootVolume struct {
	Size     int               `json:"size"`
	Type     string            `json:"type,omitempty"`
	Zone     string            `json:"zone,omitempty"`
	Metadata map[string]string `json:"metadata"`
}

func render(d *cluster.Description) *variables {
	o := d.OpenStack
	v := &variables{
		Tag: o.Tag, Domain: d.Domain, BootstrapFloatingIP: o.BootstrapFloatingIP,
		SecurityGroups: map[string]securityGroup{}, VIPPorts: map[string]vipPort{}, ServerGroups: map[string]serverGroup{},
		Servers: map[string]server{o.Bootstrap.Name: renderServer(d, o.Bootstrap, true)},
	}
	if o.ExternalNetwork != "" {
		v.ExternalNetwork = &externalNetwork{o.ExternalNetworkID, o.ExternalNetwork}
	}
	if n := o.Network; n.Existing {
		v.ExistingNetwork = &existingNetwork{n.ID, n.SubnetID}
	} else {
		v.Network = &network{n.Name, n.SubnetName, n.CIDR, pool{n.PoolStart, n.PoolEnd}, module.List(n.Nameservers), n.Router}
	}
	for _, group := range o.SecurityGroups {
		v.SecurityGroups[group.Name] = securityGroup{group.Bootstrap, module.Rules(group)}
	}
	for _, port := range o.VIPPorts {
		v.VIPPorts[port.Name] = vipPort{port.Address, port.SecurityGroup, port.FloatingIP}
	}
	for _, group := range o.ServerGroups {
		v.ServerGroups[group.Name] = serverGroup{group.Policy}
	}
	for _, s := range o.ControlPlane {
		v.Servers[s.Name] = renderServer(d, s, false)
	}
	return v
}

func renderServer(d *cluster.Description, s cluster.Server, bootstrap bool) server {
	rendered := server{
		Bootstrap:      bootstrap,
		Port:           s.PortName,
		ExtraPorts:     []extraPort{},
		Flavor:         s.Flavor,
		Zone:           s.Zone,
		ImageID:        s.ImageID,
		ServerGroup:    s.ServerGroup,
		SecurityGroups: module.List(s.SecurityGroups),
		ExtraGroupIDs:  module.List(s.ExtraGroupIDs),
		Metadata:       s.Metadata,
		ConfigDrive:    s.ConfigDrive,
	}
	for i, id := range s.ExtraNetworkIDs {
		secured := !slices.Contains(d.OpenStack.NetworksWithoutPortSecurity, id)
		rendered.ExtraPorts = append(rendered.ExtraPorts, extraPort{fmt.Sprintf("%s-%d", s.Name, i+1), id, secured})
	}
	if volume := s.RootVolume; volume != nil {
		rendered.RootVolume = &rootVolume{volume.SizeGiB, volume.Type, volume.Zone, map[string]string{ownerKey: d.InfraID}}
	}
	return rendered
}
