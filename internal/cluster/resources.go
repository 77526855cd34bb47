package cluster

import (
	"cmp"
	"fmt"
	"strings"
)

// Resource is one thing that a cluster needs, whichever backend builds it. Its
// Kind is spelled as in the clouds' inventories.
type Resource struct {
	Kind string `json:"kind"`
	// Name is empty where the backend chooses it.
	Name   string `json:"name,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Bootstrap marks what is removed once bootstrap is complete.
	Bootstrap bool `json:"bootstrap,omitempty"`
	// Existing marks what the user brings. It is used and never deleted.
	Existing bool `json:"existing,omitempty"`
}

// Resources lists what is built for the cluster and what is used as it is.
func (d *Description) Resources() []Resource {
	if d.OpenStack != nil {
		return d.openStackResources()
	}
	return append(d.AWS.networkResources(), d.awsServiceResources()...)
}

// ControlPlaneNames lists the control-plane machines that are built.
func (d *Description) ControlPlaneNames() (names []string) {
	if d.OpenStack != nil {
		for _, server := range d.OpenStack.ControlPlane {
			names = append(names, server.Name)
		}
		return names
	}
	for _, instance := range d.AWS.ControlPlane {
		names = append(names, instance.Name)
	}
	return names
}

// details joins the parts that are not empty.
func details(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, ", ")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func groupResources(groups []SecurityGroup) []Resource {
	var resources []Resource
	for _, group := range groups {
		rules := fmt.Sprintf("%d rule%s", len(group.Rules), when(len(group.Rules) != 1, "s"))
		resources = append(resources, Resource{Kind: "security-group", Name: group.Name, Detail: rules, Bootstrap: group.Bootstrap})
	}
	return resources
}

func (a *AWS) networkResources() []Resource {
	vpc := a.VPC
	resources := []Resource{{Kind: "vpc", Name: cmp.Or(vpc.ID, vpc.Name), Detail: vpc.CIDR.String(), Existing: vpc.Existing}}
	for _, subnet := range a.Subnets {
		detail := details(when(subnet.CIDR.IsValid(), subnet.CIDR.String()), when(vpc.Existing, subnet.Zone), when(vpc.Existing && subnet.Public, "public"))
		resources = append(resources, Resource{Kind: "subnet", Name: subnet.Key(), Detail: detail, Existing: vpc.Existing})
	}
	if !vpc.Existing {
		resources = append(resources, Resource{Kind: "internet-gateway"}, Resource{Kind: "vpc-endpoint", Detail: "S3 gateway"})
		for _, kind := range []string{"elastic-ip", "nat-gateway"} {
			for _, subnet := range a.Subnets {
				if subnet.Public {
					resources = append(resources, Resource{Kind: kind, Detail: "in " + subnet.Zone})
				}
			}
		}
	}
	return append(resources, groupResources(a.SecurityGroups)...)
}

func (d *Description) awsServiceResources() []Resource {
	a := d.AWS
	var resources []Resource
	for _, balancer := range a.LoadBalancers {
		scheme := cmp.Or(when(balancer.Internal, "internal"), "internet-facing")
		resources = append(resources, Resource{Kind: "load-balancer", Name: balancer.Name, Detail: scheme})
		for _, listener := range balancer.Listeners {
			resources = append(resources, Resource{Kind: "target-group", Detail: fmt.Sprintf("port %d of %s", listener.Port, balancer.Name)})
		}
	}
	resources = append(resources, Resource{
		Kind: "hosted-zone", Name: cmp.Or(a.DNS.PrivateZoneID, d.Domain), Detail: "private", Existing: a.DNS.PrivateZoneID != "",
	})
	if d.External {
		resources = append(resources, Resource{Kind: "hosted-zone", Name: cmp.Or(a.DNS.PublicZoneID, d.BaseDomain), Detail: "public", Existing: true})
	}
	for _, record := range a.DNS.Records {
		resources = append(resources, Resource{Kind: "dns-record", Name: record.Name, Detail: cmp.Or(when(record.Public, "public"), "private")})
	}
	for _, profile := range a.Profiles {
		if !profile.Existing {
			resources = append(resources, Resource{Kind: "iam-role", Name: profile.Role, Existing: profile.ExistingRole})
		}
		resources = append(resources, Resource{Kind: "instance-profile", Name: profile.Name, Existing: profile.Existing})
	}
	if image := a.ImageCopy; image != nil {
		resources = append(resources, Resource{Kind: "image", Name: image.Name, Detail: "copy of " + image.SourceID + " from " + image.SourceRegion})
	}
	for _, instance := range a.ControlPlane {
		resources = append(resources, Resource{Kind: "instance", Name: instance.Name, Detail: instance.Summary()})
	}
	return append(resources,
		Resource{Kind: "instance", Name: a.Bootstrap.Name, Detail: a.Bootstrap.Summary(), Bootstrap: true},
		Resource{Kind: "bucket", Name: a.BootstrapBucket, Bootstrap: true})
}

// Summary describes the machine in a few words.
func (i Instance) Summary() string {
	return details(i.Type, when(i.Architecture == "arm64", "arm64"), i.Zone, fmt.Sprintf("%d GiB %s", i.Disk.SizeGiB, i.Disk.Type))
}

// Summary describes the machine in a few words.
func (s Server) Summary() string {
	if s.RootVolume == nil {
		return details(s.Flavor, s.Zone)
	}
	return details(s.Flavor, s.Zone, fmt.Sprintf("%d GiB volume", s.RootVolume.SizeGiB))
}

func (d *Description) openStackResources() []Resource {
	o, network := d.OpenStack, d.OpenStack.Network
	resources := []Resource{
		{Kind: "network", Name: cmp.Or(network.Name, network.ID), Existing: network.Existing},
		{Kind: "subnet", Name: cmp.Or(network.SubnetName, network.SubnetID), Detail: network.CIDR.String(), Existing: network.Existing},
	}
	if network.Router != "" {
		resources = append(resources, Resource{Kind: "router", Name: network.Router, Detail: "to " + o.ExternalNetwork})
	}
	resources = append(resources, groupResources(o.SecurityGroups)...)
	for _, port := range o.VIPPorts {
		resources = append(resources, Resource{Kind: "port", Name: port.Name, Detail: port.Address.String()})
		if port.FloatingIP.IsValid() {
			resources = append(resources, Resource{Kind: "floating-ip", Name: port.FloatingIP.String(), Detail: "on " + port.Name, Existing: true})
		}
	}
	for _, group := range o.ServerGroups {
		resources = append(resources, Resource{Kind: "server-group", Name: group.Name, Detail: group.Policy})
	}
	resources = append(resources, Resource{Kind: "image", Name: o.Image.Name, Existing: o.Image.Name != d.name("rhcos")})
	for _, server := range o.ControlPlane {
		resources = append(resources, server.resources(false)...)
	}
	resources = append(resources, o.Bootstrap.resources(true)...)
	if o.BootstrapFloatingIP != "" {
		resources = append(resources, Resource{Kind: "floating-ip", Name: o.BootstrapFloatingIP, Bootstrap: true})
	}
	return append(resources, Resource{Kind: "image", Name: o.IgnitionImage, Bootstrap: true})
}

func (s Server) resources(bootstrap bool) []Resource {
	resources := []Resource{
		{Kind: "server", Name: s.Name, Detail: s.Summary(), Bootstrap: bootstrap},
		{Kind: "port", Name: s.PortName, Bootstrap: bootstrap},
	}
	for i, network := range s.ExtraNetworkIDs {
		resources = append(resources, Resource{Kind: "port", Name: fmt.Sprintf("%s-%d", s.Name, i+1), Detail: "on " + network, Bootstrap: bootstrap})
	}
	if volume := s.RootVolume; volume != nil {
		detail := details(fmt.Sprintf("%d GiB", volume.SizeGiB), volume.Type, volume.Zone)
		resources = append(resources, Resource{Kind: "volume", Name: s.Name, Detail: detail, Bootstrap: bootstrap})
	}
	return resources
}
