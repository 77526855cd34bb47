package awsmodule

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
)

// network returns the ID of the VPC, if there is one. EC2 refuses to delete
// any of the things that have a Remove here while they are in use.
func (s surveyor) network(h *holdings) string {
	c := s.cloud.EC2
	vpcID := s.Claim("aws_vpc.cluster[0]", survey.Select(h.vpcs, func(v types.Vpc) (survey.Object, bool) {
		id := sdk.ToString(v.VpcId)
		return survey.Object{ID: id, Used: h.fills(id), Remove: remover(c.DeleteVpc, &ec2.DeleteVpcInput{VpcId: &id})}, s.is(v.Tags, s.VPC.Name)
	})...)
	s.Claim("aws_internet_gateway.cluster[0]", survey.Select(h.gateways, func(g types.InternetGateway) (survey.Object, bool) {
		remove := remover(c.DeleteInternetGateway, &ec2.DeleteInternetGatewayInput{InternetGatewayId: g.InternetGatewayId})
		return survey.Object{ID: sdk.ToString(g.InternetGatewayId), Used: len(g.Attachments) > 0, Remove: remove}, s.is(g.Tags, s.VPC.InternetGateway)
	})...)
	tables := s.routeTables(h, vpcID)
	s.Claim("aws_vpc_endpoint.s3[0]", survey.Select(h.endpoints, func(e types.VpcEndpoint) (survey.Object, bool) {
		// The API sends these in lower case, unlike the SDK's constants.
		gone := strings.HasPrefix(strings.ToLower(string(e.State)), "delet")
		object := survey.Object{ID: sdk.ToString(e.VpcEndpointId), Complete: func(ctx context.Context) error { return s.addTables(ctx, e, tables) }}
		return object, s.is(e.Tags, s.VPC.S3Endpoint) && sdk.ToString(e.VpcId) == vpcID && !gone
	})...)

	for name, wanted := range s.Subnets {
		id := s.Claim(keyed("aws_subnet.cluster", name), survey.Select(h.subnets, func(n types.Subnet) (survey.Object, bool) {
			return survey.Object{ID: sdk.ToString(n.SubnetId)}, s.is(n.Tags, name) && sdk.ToString(n.VpcId) == vpcID
		})...)
		table := tables[wanted.RouteTable]
		if id != "" && slices.ContainsFunc(table.Associations, func(a types.RouteTableAssociation) bool { return sdk.ToString(a.SubnetId) == id }) {
			s.Note(keyed("aws_route_table_association.subnet", name), id+"/"+sdk.ToString(table.RouteTableId))
		}
	}
	for name, wanted := range s.NATGateways {
		parent := keyed("module.nat", name)
		if wanted.ServesBootstrap {
			parent = keyed("module.bootstrap_nat", name)
		}
		s.natGateway(h, parent, name)
		s.defaultRoute(parent+".aws_route.this", tables[wanted.RouteTable])
	}
	return vpcID
}

// addTables gives the endpoint those of our route tables that were made after it.
func (s surveyor) addTables(ctx context.Context, endpoint types.VpcEndpoint, tables map[string]types.RouteTable) (err error) {
	var missing []string
	for _, table := range tables {
		if id := sdk.ToString(table.RouteTableId); !slices.Contains(endpoint.RouteTableIds, id) {
			missing = append(missing, id)
		}
	}
	if len(missing) > 0 {
		_, err = s.cloud.EC2.ModifyVpcEndpoint(ctx, &ec2.ModifyVpcEndpointInput{VpcEndpointId: endpoint.VpcEndpointId, AddRouteTableIds: missing})
	}
	return err
}

func (h *holdings) fills(vpcID string) bool {
	attached := func(a types.InternetGatewayAttachment) bool { return sdk.ToString(a.VpcId) == vpcID }
	return slices.ContainsFunc(h.subnets, func(n types.Subnet) bool { return sdk.ToString(n.VpcId) == vpcID }) ||
		slices.ContainsFunc(h.tables, func(t types.RouteTable) bool { return sdk.ToString(t.VpcId) == vpcID }) ||
		slices.ContainsFunc(h.groups, func(g types.SecurityGroup) bool { return sdk.ToString(g.VpcId) == vpcID }) ||
		slices.ContainsFunc(h.gateways, func(g types.InternetGateway) bool { return slices.ContainsFunc(g.Attachments, attached) })
}

func (s surveyor) routeTables(h *holdings, vpcID string) map[string]types.RouteTable {
	tables := map[string]types.RouteTable{}
	for name, wanted := range s.RouteTables {
		id := s.Claim(keyed("aws_route_table.cluster", name), survey.Select(h.tables, func(t types.RouteTable) (survey.Object, bool) {
			return survey.Object{
				ID:     sdk.ToString(t.RouteTableId),
				Used:   len(t.Associations) > 0 || len(t.Routes) > 1,
				Remove: remover(s.cloud.EC2.DeleteRouteTable, &ec2.DeleteRouteTableInput{RouteTableId: t.RouteTableId}),
			}, s.is(t.Tags, name) && sdk.ToString(t.VpcId) == vpcID
		})...)
		if i := slices.IndexFunc(h.tables, func(t types.RouteTable) bool { return sdk.ToString(t.RouteTableId) == id }); i >= 0 {
			tables[name] = h.tables[i]
		}
		if wanted.Public {
			s.defaultRoute(keyed("aws_route.internet", name), tables[name])
		}
	}
	return tables
}

func (s surveyor) defaultRoute(address state.Address, table types.RouteTable) {
	if slices.ContainsFunc(table.Routes, func(r types.Route) bool { return sdk.ToString(r.DestinationCidrBlock) == anywhere }) {
		s.Note(address, sdk.ToString(table.RouteTableId)+"_"+anywhere)
	}
}

func (s surveyor) natGateway(h *holdings, parent state.Address, name string) {
	c := s.cloud.EC2
	s.Claim(parent+".aws_eip.this", survey.Select(h.addresses, func(a types.Address) (survey.Object, bool) {
		remove := remover(c.ReleaseAddress, &ec2.ReleaseAddressInput{AllocationId: a.AllocationId})
		return survey.Object{ID: sdk.ToString(a.AllocationId), Used: h.holds(a), Remove: remove}, s.is(a.Tags, s.NATGateways[name].Address)
	})...)
	s.Claim(parent+".aws_nat_gateway.this", survey.Select(h.nats, func(n types.NatGateway) (survey.Object, bool) {
		object := survey.Object{ID: sdk.ToString(n.NatGatewayId)}
		switch n.State {
		case types.NatGatewayStatePending:
			object.Pending = string(n.State)
		case types.NatGatewayStateDeleting:
			object.Pending = survey.Deleting
		case types.NatGatewayStateFailed, types.NatGatewayStateDeleted:
			return object, false // AWS clears both away by itself
		case types.NatGatewayStateAvailable:
		}
		return object, s.is(n.Tags, name)
	})...)
}

// holds also knows of a pending gateway, whose address is not associated yet.
func (h *holdings) holds(address types.Address) bool {
	same := func(a types.NatGatewayAddress) bool {
		return sdk.ToString(a.AllocationId) == sdk.ToString(address.AllocationId)
	}
	return sdk.ToString(address.AssociationId) != "" || slices.ContainsFunc(h.nats, func(n types.NatGateway) bool {
		return n.State == types.NatGatewayStatePending && slices.ContainsFunc(n.NatGatewayAddresses, same)
	})
}
