package awsmodule

import (
	"context"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/aws"
	"provisioner/internal/cluster"
)

// network returns the ID of the VPC, if there is one. EC2 refuses to delete
// any of the things that have a Remove here while they are in use.
func (m matcher) network() string {
	vpcID := add(m, "aws_vpc.cluster[0]", m.AWS.VPC.Name, func(v aws.Own[types.Vpc], o *module.Object) bool {
		o.Used, o.Remove = m.holdsAnything(v.ID), v.Remove
		return true
	})
	add(m, "aws_internet_gateway.cluster[0]", m.InfraID+gatewaySuffix, func(g aws.Own[types.InternetGateway], o *module.Object) bool {
		o.Used, o.Remove = len(g.Facts.Attachments) > 0, g.Remove
		return true
	})
	tables := m.routeTables(vpcID)
	add(m, "aws_vpc_endpoint.s3[0]", m.InfraID+endpointSuffix, func(e aws.Own[types.VpcEndpoint], o *module.Object) bool {
		o.Complete = func(ctx context.Context) error { return m.addTables(ctx, e.Facts, tables) }
		// The API sends states in lower case, unlike the SDK's constants.
		return sdk.ToString(e.Facts.VpcId) == vpcID && !strings.EqualFold(string(e.Facts.State), "deleting")
	})

	for _, subnet := range m.AWS.Subnets {
		id := add(m, keyed("aws_subnet.cluster", subnet.Name), subnet.Name, func(n aws.Own[types.Subnet], _ *module.Object) bool {
			return sdk.ToString(n.Facts.VpcId) == vpcID
		})
		table := tables[m.RouteTable(subnet)]
		if id != "" && slices.ContainsFunc(table.Associations, func(a types.RouteTableAssociation) bool { return sdk.ToString(a.SubnetId) == id }) {
			m.AddUnique(keyed("aws_route_table_association.subnet", subnet.Name), id+"/"+sdk.ToString(table.RouteTableId))
		}
	}
	for name, gateway := range natGateways(m.Description) {
		parent := keyed(lo.Ternary[state.Address](gateway.ServesBootstrap, "module.bootstrap_nat", "module.nat"), name)
		add(m, parent+".aws_eip.this", gateway.Address, func(a aws.Own[types.Address], o *module.Object) bool {
			o.Used, o.Remove = m.inUse(a.Facts), a.Remove
			return true
		})
		add(m, parent+".aws_nat_gateway.this", name, func(n aws.Own[types.NatGateway], o *module.Object) bool {
			o.Pending = pendingGateway[n.Facts.State]
			return true
		})
		m.defaultRoute(parent+".aws_route.this", tables[gateway.RouteTable])
	}
	return vpcID
}

var pendingGateway = map[types.NatGatewayState]string{
	types.NatGatewayStatePending: "pending", types.NatGatewayStateDeleting: module.Deleting,
}

// addTables gives the endpoint those of our route tables that were made after it.
func (m matcher) addTables(ctx context.Context, endpoint types.VpcEndpoint, tables map[string]types.RouteTable) (err error) {
	var missing []string
	for _, table := range tables {
		if id := sdk.ToString(table.RouteTableId); !slices.Contains(endpoint.RouteTableIds, id) {
			missing = append(missing, id)
		}
	}
	if len(missing) > 0 {
		_, err = m.cloud.EC2.ModifyVpcEndpoint(ctx, &ec2.ModifyVpcEndpointInput{VpcEndpointId: endpoint.VpcEndpointId, AddRouteTableIds: missing})
	}
	return err
}

func (m matcher) holdsAnything(vpcID string) bool {
	attached := func(a types.InternetGatewayAttachment) bool { return sdk.ToString(a.VpcId) == vpcID }
	return has(m, func(n types.Subnet) bool { return sdk.ToString(n.VpcId) == vpcID }) ||
		has(m, func(t types.RouteTable) bool { return sdk.ToString(t.VpcId) == vpcID }) ||
		has(m, func(g types.SecurityGroup) bool { return sdk.ToString(g.VpcId) == vpcID }) ||
		has(m, func(g types.InternetGateway) bool { return slices.ContainsFunc(g.Attachments, attached) })
}

func (m matcher) routeTables(vpcID string) map[string]types.RouteTable {
	tables := map[string]types.RouteTable{}
	for name, subnet := range lo.KeyBy(m.AWS.Subnets, m.RouteTable) {
		id := add(m, keyed("aws_route_table.cluster", name), name, func(t aws.Own[types.RouteTable], o *module.Object) bool {
			o.Used, o.Remove = len(t.Facts.Associations) > 0 || len(t.Facts.Routes) > 1, t.Remove
			return sdk.ToString(t.Facts.VpcId) == vpcID
		})
		table, found := lo.Find(named[types.RouteTable](m, name), func(t aws.Own[types.RouteTable]) bool { return t.ID == id })
		if found {
			tables[name] = table.Facts
		}
		if subnet.Public {
			m.defaultRoute(keyed("aws_route.internet", name), tables[name])
		}
	}
	return tables
}

func (m matcher) defaultRoute(address state.Address, table types.RouteTable) {
	if slices.ContainsFunc(table.Routes, func(r types.Route) bool { return sdk.ToString(r.DestinationCidrBlock) == anywhere }) {
		m.AddUnique(address, sdk.ToString(table.RouteTableId)+"_"+anywhere)
	}
}

// inUse also knows of a pending gateway, whose address is not associated yet.
func (m matcher) inUse(address types.Address) bool {
	same := func(a types.NatGatewayAddress) bool {
		return sdk.ToString(a.AllocationId) == sdk.ToString(address.AllocationId)
	}
	return sdk.ToString(address.AssociationId) != "" || has(m, func(n types.NatGateway) bool {
		return n.State == types.NatGatewayStatePending && slices.ContainsFunc(n.NatGatewayAddresses, same)
	})
}

const anywhere = "0.0.0.0/0"

func (m matcher) instance(parent state.Address, name string) {
	add(m, parent+".aws_instance.this", name, func(i aws.Own[types.Instance], o *module.Object) bool {
		switch current := i.Facts.State; {
		case current == nil || current.Name == types.InstanceStateNamePending:
			o.Pending = "pending"
		case current.Name == types.InstanceStateNameShuttingDown:
			o.Pending = module.Deleting
		}
		if parent.Bootstrap() {
			o.Remove = i.Remove
		}
		return true
	})
}

func (m matcher) securityGroups(ctx context.Context, vpcID string) error {
	names, parents, wanted := map[string]string{}, map[string]state.Address{}, map[string]map[string]cluster.Permission{}
	for _, group := range m.AWS.SecurityGroups {
		name := group.Name
		parents[name], wanted[name] = module.GroupModule(group, m.AWS.Bootstrap.Name), rules(group)
		address := keyed(parents[name]+".aws_security_group.this", name)
		id := add(m, address, name, func(g aws.Own[types.SecurityGroup], _ *module.Object) bool {
			return sdk.ToString(g.Facts.VpcId) == vpcID
		})
		if m.Has(address) {
			names[id] = name
		}
	}
	if len(names) == 0 {
		return nil
	}
	query := &ec2.DescribeSecurityGroupRulesInput{Filters: []types.Filter{aws.Filter("group-id", slices.Sorted(maps.Keys(names))...)}}
	found, err := aws.Collect(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(m.cloud.EC2, query),
		func(p *ec2.DescribeSecurityGroupRulesOutput) []types.SecurityGroupRule { return p.SecurityGroupRules })
	for _, r := range found {
		name, id := names[sdk.ToString(r.GroupId)], sdk.ToString(r.SecurityGroupRuleId)
		rule := cluster.Permission{
			Protocol: sdk.ToString(r.IpProtocol), CIDR: sdk.ToString(r.CidrIpv4),
			FromPort: int(sdk.ToInt32(r.FromPort)), ToPort: int(sdk.ToInt32(r.ToPort)),
		}
		if r.ReferencedGroupInfo != nil {
			rule.SourceGroup = names[sdk.ToString(r.ReferencedGroupInfo.GroupId)]
		}
		ours, described := wanted[name][rule.Key()]
		switch egress := sdk.ToBool(r.IsEgress); {
		case egress && name != "" && rule.Protocol == "-1" && rule.CIDR == anywhere:
			m.AddUnique(keyed(parents[name]+".aws_vpc_security_group_egress_rule.this", name), id)
		// The key of an ICMP rule leaves out its type.
		case !egress && described && (rule.Protocol != "icmp" || rule.FromPort == ours.FromPort):
			m.AddUnique(keyed(parents[name]+".aws_vpc_security_group_ingress_rule.this", name+" "+rule.Key()), id)
		}
	}
	return err
}
