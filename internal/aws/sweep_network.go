package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"provisioner/internal/sweep"
)

func (s *search) listNetwork() {
	for _, vpc := range s.ec2.vpcs.all() {
		f := s.ec2Resource(kindVPC, vpc.VpcId, vpc.Tags).with(vpc)
		f.Before = keys(kindDHCPOptions, text(vpc.DhcpOptionsId))
		f.Remove = func(ctx context.Context) error { return s.deleteVPC(ctx, *vpc.VpcId) }
		s.add(f)
	}
	for _, subnet := range s.ec2.subnets.all() {
		f := s.vpcPart(s.ec2Resource(kindSubnet, subnet.SubnetId, subnet.Tags).with(subnet), subnet.VpcId)
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: subnet.SubnetId}))
		}
		s.add(f)
	}
	for _, acl := range s.ec2.acls.all() {
		if sdk.ToBool(acl.IsDefault) {
			continue
		}
		f := s.vpcPart(s.ec2Resource(kindNetworkACL, acl.NetworkAclId, acl.Tags), acl.VpcId)
		f.After = keys(kindSubnet, convert(acl.Associations, func(a types.NetworkAclAssociation) string { return text(a.SubnetId) })...)
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteNetworkAcl(ctx, &ec2.DeleteNetworkAclInput{NetworkAclId: acl.NetworkAclId}))
		}
		s.add(f)
	}
	for _, options := range s.ec2.dhcpOptions.all() {
		f := s.ec2Resource(kindDHCPOptions, options.DhcpOptionsId, options.Tags)
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteDhcpOptions(ctx, &ec2.DeleteDhcpOptionsInput{DhcpOptionsId: options.DhcpOptionsId}))
		}
		s.add(f)
	}
	s.listRouteTables()
	s.listGateways()
	s.listNATs()
	s.listEndpoints()
}

// deleteVPC names the attachments that no listing shows, as EC2's refusal does not.
func (s *search) deleteVPC(ctx context.Context, id string) error {
	_, err := s.EC2.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: &id})
	if ErrorCode(err) != "DependencyViolation" {
		return err
	}
	var attached []string
	if out, err := s.EC2.DescribeVpnGateways(ctx, &ec2.DescribeVpnGatewaysInput{Filters: filters{Filter("attachment.vpc-id", id), Filter("attachment.state", "attached")}}); err == nil {
		attached = convert(out.VpnGateways, func(g types.VpnGateway) string { return text(g.VpnGatewayId) })
	}
	if out, err := s.EC2.DescribeVpcPeeringConnections(ctx, &ec2.DescribeVpcPeeringConnectionsInput{Filters: filters{Filter("status-code", "active")}}); err == nil {
		for _, peering := range out.VpcPeeringConnections {
			isOurs := func(end *types.VpcPeeringConnectionVpcInfo) bool { return end != nil && text(end.VpcId) == id }
			if isOurs(peering.AccepterVpcInfo) || isOurs(peering.RequesterVpcInfo) {
				attached = append(attached, text(peering.VpcPeeringConnectionId))
			}
		}
	}
	if len(attached) == 0 {
		return err
	}
	return fmt.Errorf("%w (still attached: %s)", concise(err), strings.Join(attached, ", "))
}

func (s *search) listRouteTables() {
	for _, table := range s.ec2.routeTables.all() {
		f := s.ec2Resource(kindRouteTable, table.RouteTableId, table.Tags).with(table)
		if slices.ContainsFunc(table.Associations, func(a types.RouteTableAssociation) bool { return sdk.ToBool(a.Main) }) {
			// The main table cannot be deleted, and goes with its VPC.
			if f.claim.standing < shared {
				continue
			}
			f.After = keys(kindVPC, text(table.VpcId))
		} else {
			f = s.vpcPart(f, table.VpcId)
		}
		f.Remove = func(ctx context.Context) error {
			for _, association := range table.Associations {
				if sdk.ToBool(association.Main) {
					continue
				}
				_, err := s.EC2.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: association.RouteTableAssociationId})
				if unlessGone(err) != nil {
					return err
				}
			}
			return only(s.EC2.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: table.RouteTableId}))
		}
		s.add(f)
	}
}

// gatewaysOf returns what cannot be detached while the VPC has a public address.
func (s *search) gatewaysOf(vpc *string) []sweep.Key {
	var ids []string
	for _, gateway := range s.ec2.gateways.all() {
		if slices.ContainsFunc(gateway.Attachments, func(a types.InternetGatewayAttachment) bool { return text(a.VpcId) == text(vpc) }) {
			ids = append(ids, text(gateway.InternetGatewayId))
		}
	}
	return keys(kindInternetGateway, ids...)
}

func (s *search) listGateways() {
	for _, gateway := range s.ec2.gateways.all() {
		f := s.ec2Resource(kindInternetGateway, gateway.InternetGatewayId, gateway.Tags).with(gateway)
		untagged := f.claim.standing == unclaimed
		for _, attachment := range gateway.Attachments {
			f = s.vpcPart(f, attachment.VpcId)
		}
		f.Remove = func(ctx context.Context) error {
			if untagged {
				if err := s.adopt(ctx, *gateway.InternetGatewayId); err != nil {
					return err
				}
			}
			for _, attachment := range gateway.Attachments {
				_, err := s.EC2.DetachInternetGateway(ctx, &ec2.DetachInternetGatewayInput{InternetGatewayId: gateway.InternetGatewayId, VpcId: attachment.VpcId})
				if unlessGone(err) != nil && ErrorCode(err) != "Gateway.NotAttached" {
					return err
				}
			}
			return only(s.EC2.DeleteInternetGateway(ctx, &ec2.DeleteInternetGatewayInput{InternetGatewayId: gateway.InternetGatewayId}))
		}
		s.add(f)
	}
}

// natExists is false for a failed gateway too: it holds nothing, and AWS clears it away.
func natExists(nat types.NatGateway) bool {
	return nat.State != types.NatGatewayStateDeleted && nat.State != types.NatGatewayStateFailed
}

func addressesOf(nat types.NatGateway) []string {
	return convert(nat.NatGatewayAddresses, func(a types.NatGatewayAddress) string { return text(a.AllocationId) })
}

func (s *search) zoneOf(nat types.NatGateway) string {
	return text(s.ec2.subnets.rows[text(nat.SubnetId)].AvailabilityZone)
}

func (s *search) listNATs() {
	for _, nat := range s.ec2.nats.all() {
		if !natExists(nat) {
			continue
		}
		f := s.vpcPart(s.ec2Resource(kindNATGateway, nat.NatGatewayId, nat.Tags).with(nat), nat.VpcId)
		f.For = s.zoneOf(nat)
		f.Before = slices.Concat(f.Before, keys(kindSubnet, text(nat.SubnetId)), keys(kindAddress, addressesOf(nat)...), s.gatewaysOf(nat.VpcId))
		// Neither installer makes one there, but Cluster API's provider can tag the user's.
		if f.claim.standing == ours && !slices.Contains(s.ownedVPCs(), text(nat.VpcId)) {
			f.Obstacle = "it has the cluster's tag, but serves " + text(nat.VpcId) + ", which is not the cluster's; remove the tag, or delete it by hand"
			s.add(f)
			continue
		}
		f.Early = true
		asked := nat.State == types.NatGatewayStateDeleting
		f.Remove = func(ctx context.Context) error {
			if !asked {
				if _, err := s.EC2.DeleteNatGateway(ctx, &ec2.DeleteNatGatewayInput{NatGatewayId: nat.NatGatewayId}); err != nil {
					return err
				}
				asked = true
			}
			left, err := s.describeNATs(ctx, filters{Filter("nat-gateway-id", *nat.NatGatewayId)})
			if slices.ContainsFunc(left, natExists) {
				return sweep.Pending("still deleting")
			}
			return err
		}
		s.add(f)
	}
}

// EC2 spells the states of endpoints otherwise than the SDK's constants do.
func endpointExists(e types.VpcEndpoint) bool { return !strings.EqualFold(string(e.State), "deleted") }

func (s *search) listEndpoints() {
	for _, endpoint := range s.ec2.endpoints.all() {
		if !endpointExists(endpoint) {
			continue
		}
		f := s.vpcPart(s.ec2Resource(kindEndpoint, endpoint.VpcEndpointId, endpoint.Tags).with(endpoint), endpoint.VpcId)
		groups := convert(endpoint.Groups, func(g types.SecurityGroupIdentifier) string { return text(g.GroupId) })
		f.Before = slices.Concat(f.Before, keys(kindSubnet, endpoint.SubnetIds...), keys(kindGroup, groups...), keys(kindRouteTable, endpoint.RouteTableIds...))
		f.Early = true
		asked := strings.EqualFold(string(endpoint.State), "deleting")
		f.Remove = func(ctx context.Context) error {
			if !asked {
				if err := s.deleteEndpoint(ctx, *endpoint.VpcEndpointId); err != nil {
					return err
				}
				asked = true
			}
			out, err := s.EC2.DescribeVpcEndpoints(ctx, &ec2.DescribeVpcEndpointsInput{VpcEndpointIds: []string{*endpoint.VpcEndpointId}})
			if err == nil && slices.ContainsFunc(out.VpcEndpoints, endpointExists) {
				return sweep.Pending("still deleting")
			}
			return err
		}
		s.add(f)
	}
}

func (s *search) deleteEndpoint(ctx context.Context, id string) error {
	out, err := s.EC2.DeleteVpcEndpoints(ctx, &ec2.DeleteVpcEndpointsInput{VpcEndpointIds: []string{id}})
	if err != nil {
		return err
	}
	for _, failed := range out.Unsuccessful {
		if failed.Error != nil {
			return &smithy.GenericAPIError{Code: text(failed.Error.Code), Message: text(failed.Error.Message)}
		}
	}
	return nil
}
