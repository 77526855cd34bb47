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
	"provisioner/internal/aws"
)

// network returns the ID of the VPC, if there is one. EC2 refuses to delete
// any of the things that have a Remove here while they are in use.
func (s surveyor) network() string {
	vpcID := s.Claim("aws_vpc.cluster[0]", survey.Select(named[types.Vpc](s, s.VPC.Name), func(v aws.Own[types.Vpc]) (survey.Object, bool) {
		return survey.Object{ID: v.ID, Used: s.fills(v.ID), Remove: v.Remove}, true
	})...)
	gateways := named[types.InternetGateway](s, s.VPC.InternetGateway)
	s.Claim("aws_internet_gateway.cluster[0]", survey.Select(gateways, func(g aws.Own[types.InternetGateway]) (survey.Object, bool) {
		return survey.Object{ID: g.ID, Used: len(g.Facts.Attachments) > 0, Remove: g.Remove}, true
	})...)
	tables := s.routeTables(vpcID)
	s.Claim("aws_vpc_endpoint.s3[0]", survey.Select(named[types.VpcEndpoint](s, s.VPC.S3Endpoint), func(e aws.Own[types.VpcEndpoint]) (survey.Object, bool) {
		// The API sends states in lower case, unlike the SDK's constants.
		leaving := strings.EqualFold(string(e.Facts.State), "deleting")
		object := survey.Object{ID: e.ID, Complete: func(ctx context.Context) error { return s.addTables(ctx, e.Facts, tables) }}
		return object, sdk.ToString(e.Facts.VpcId) == vpcID && !leaving
	})...)

	for name, wanted := range s.Subnets {
		id := s.Claim(keyed("aws_subnet.cluster", name), survey.Select(named[types.Subnet](s, name), func(n aws.Own[types.Subnet]) (survey.Object, bool) {
			return survey.Object{ID: n.ID}, sdk.ToString(n.Facts.VpcId) == vpcID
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
		s.natGateway(parent, name)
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

func (s surveyor) fills(vpcID string) bool {
	attached := func(a types.InternetGatewayAttachment) bool { return sdk.ToString(a.VpcId) == vpcID }
	return has(s, func(n types.Subnet) bool { return sdk.ToString(n.VpcId) == vpcID }) ||
		has(s, func(t types.RouteTable) bool { return sdk.ToString(t.VpcId) == vpcID }) ||
		has(s, func(g types.SecurityGroup) bool { return sdk.ToString(g.VpcId) == vpcID }) ||
		has(s, func(g types.InternetGateway) bool { return slices.ContainsFunc(g.Attachments, attached) })
}

func (s surveyor) routeTables(vpcID string) map[string]types.RouteTable {
	tables := map[string]types.RouteTable{}
	for name, wanted := range s.RouteTables {
		twins := named[types.RouteTable](s, name)
		id := s.Claim(keyed("aws_route_table.cluster", name), survey.Select(twins, func(t aws.Own[types.RouteTable]) (survey.Object, bool) {
			used := len(t.Facts.Associations) > 0 || len(t.Facts.Routes) > 1
			return survey.Object{ID: t.ID, Used: used, Remove: t.Remove}, sdk.ToString(t.Facts.VpcId) == vpcID
		})...)
		if i := slices.IndexFunc(twins, func(t aws.Own[types.RouteTable]) bool { return t.ID == id }); i >= 0 {
			tables[name] = twins[i].Facts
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

func (s surveyor) natGateway(parent state.Address, name string) {
	s.Claim(parent+".aws_eip.this", survey.Select(named[types.Address](s, s.NATGateways[name].Address), func(a aws.Own[types.Address]) (survey.Object, bool) {
		return survey.Object{ID: a.ID, Used: s.holds(a.Facts), Remove: a.Remove}, true
	})...)
	s.Claim(parent+".aws_nat_gateway.this", survey.Select(named[types.NatGateway](s, name), func(n aws.Own[types.NatGateway]) (survey.Object, bool) {
		pending := map[types.NatGatewayState]string{types.NatGatewayStatePending: "pending", types.NatGatewayStateDeleting: survey.Deleting}
		return survey.Object{ID: n.ID, Pending: pending[n.Facts.State]}, true
	})...)
}

// holds also knows of a pending gateway, whose address is not associated yet.
func (s surveyor) holds(address types.Address) bool {
	same := func(a types.NatGatewayAddress) bool {
		return sdk.ToString(a.AllocationId) == sdk.ToString(address.AllocationId)
	}
	return sdk.ToString(address.AssociationId) != "" || has(s, func(n types.NatGateway) bool {
		return n.State == types.NatGatewayStatePending && slices.ContainsFunc(n.NatGatewayAddresses, same)
	})
}
