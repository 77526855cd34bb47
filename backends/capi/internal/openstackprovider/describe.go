package openstackprovider

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
)

// parser keeps the first error of many conversions.
type parser struct{ err error }

// address returns the zero address for an empty text.
func (p *parser) address(text string) (a netip.Addr) {
	p.err = cmp.Or(p.err, a.UnmarshalText([]byte(text)))
	return a
}

func (p *parser) prefix(text string) netip.Prefix {
	prefix, err := netip.ParsePrefix(text)
	p.err = cmp.Or(p.err, err)
	return prefix
}

func (p *parser) result() error {
	if p.err != nil {
		return model.Refuse("the spec is invalid: %w", p.err)
	}
	return nil
}

func (p *parser) groups(specs []api.SecurityGroup) []cluster.SecurityGroup {
	groups := make([]cluster.SecurityGroup, len(specs))
	for i, spec := range specs {
		groups[i].Name = spec.Name
		for _, r := range spec.Rules {
			rule := cluster.Rule{Description: r.Description, Protocol: r.Protocol, FromPort: int(r.FromPort), ToPort: int(r.ToPort), Groups: r.Groups}
			for _, cidr := range r.CIDRs {
				rule.CIDRs = append(rule.CIDRs, p.prefix(cidr))
			}
			groups[i].Rules = append(groups[i].Rules, rule)
		}
	}
	return groups
}

func describeCluster(spec api.ClusterSpec) (*cluster.OpenStack, error) {
	var p parser
	o := &cluster.OpenStack{ExternalNetworkID: spec.ExternalNetworkID, SecurityGroups: p.groups(spec.SecurityGroups)}
	if n := spec.Network.Existing; n != nil {
		o.Network = cluster.Network{Existing: true, ID: n.ID, SubnetID: n.SubnetID}
	}
	if n := spec.Network.Managed; n != nil {
		o.Network = cluster.Network{
			Name: n.Name, SubnetName: n.SubnetName, Router: n.Router,
			CIDR: p.prefix(n.CIDR), PoolStart: p.address(n.PoolStart), PoolEnd: p.address(n.PoolEnd),
		}
		for _, server := range n.Nameservers {
			o.Network.Nameservers = append(o.Network.Nameservers, p.address(server))
		}
	}
	for _, vip := range spec.VIPPorts {
		o.VIPPorts = append(o.VIPPorts, cluster.VIPPort{
			Name: vip.Name, Address: p.address(vip.Address), SecurityGroup: vip.SecurityGroup, FloatingIP: p.address(vip.FloatingIP),
		})
	}
	for _, group := range spec.ServerGroups {
		o.ServerGroups = append(o.ServerGroups, cluster.ServerGroup(group))
	}
	return o, p.result()
}

func describeServer(f *family) (openstack.ServerRequest, error) {
	var p parser
	spec, shared := f.Spec, f.infrastructure
	r := openstack.ServerRequest{
		Server: cluster.Server{
			Name: f.Name, PortName: cmp.Or(spec.PortName, f.Name), Flavor: spec.Flavor, Image: spec.Image, ImageID: spec.ImageID,
			Zone: f.owner.Spec.FailureDomain, ServerGroup: spec.ServerGroup, Metadata: spec.Metadata, ConfigDrive: spec.ConfigDrive,
			SecurityGroups: spec.SecurityGroups, ExtraGroupIDs: spec.AdditionalSecurityGroupIDs, ExtraNetworkIDs: spec.AdditionalNetworkIDs,
		},
		Foundation:   &openstack.Foundation{NetworkID: shared.Status.NetworkID, SubnetID: shared.Status.SubnetID, GroupIDs: shared.Status.SecurityGroupIDs},
		OwnGroups:    p.groups(spec.OwnSecurityGroups),
		SearchDomain: shared.Spec.SearchDomain,
	}
	if v := spec.RootVolume; v != nil {
		r.RootVolume = &cluster.RootVolume{SizeGiB: int(v.SizeGiB), Type: v.Type, Zone: v.Zone}
	}
	if spec.FloatingIP {
		r.FloatingNetworkID = shared.Spec.ExternalNetworkID
	}
	for _, vip := range shared.Spec.VIPPorts {
		r.AddressPairs = append(r.AddressPairs, p.address(vip.Address))
	}

	// A machine's deletion finds its parts by their names.
	names := []string{r.PortName}
	for _, group := range r.OwnGroups {
		names = append(names, group.Name)
	}
	for _, name := range names {
		if name != f.Name && !strings.HasPrefix(name, f.Name+"-") {
			return r, model.Refuse("the name %q does not start with the machine's", name)
		}
	}
	return r, p.result()
}

// recorded returns what a step found. One that failed may not have looked at
// everything, so what was known before is kept.
func recorded(known []api.Resource, found []model.Resource, stepErr error) []api.Resource {
	var all []api.Resource
	for _, r := range found {
		all = append(all, api.Resource{Kind: r.Kind, ID: r.ID, Name: r.Name, Bootstrap: r.Bootstrap})
	}
	for _, r := range known {
		if stepErr != nil && !slices.Contains(all, r) {
			all = append(all, r)
		}
	}
	return all
}

// Resources returns the resources of a status as an inventory has them.
func Resources(status []api.Resource) []model.Resource {
	resources := make([]model.Resource, len(status))
	for i, r := range status {
		resources[i] = model.Resource{Kind: r.Kind, ID: r.ID, Name: r.Name, Bootstrap: r.Bootstrap}
	}
	return resources
}
