package aws

import (
	"context"
	"net/netip"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/cluster"
)

const changeSubnets = "Correct the subnets of platform.aws" + regenerate

func (in *inspection) checkSubnets(ctx context.Context) error {
	a := in.d.AWS
	if !a.VPC.Existing {
		return nil
	}
	in.checkSubnetLayout()
	tables, err := in.describeRouteTables(ctx, filters{Filter("vpc-id", a.VPC.ID)})
	if err != nil {
		return err
	}
	for _, subnet := range a.SubnetsFor(cluster.SubnetNode) {
		wayOut := slices.ContainsFunc(routesOf(subnet.ID, tables), func(r types.Route) bool {
			return text(r.GatewayId) != "local" && r.State != types.RouteStateBlackhole
		})
		if !wayOut && in.d.Proxy == nil {
			in.warn("Add a route to a NAT gateway, unless VPC endpoints and a mirror registry serve the machines.", "the subnet %s has no route out of the VPC", subnet.ID)
		}
	}
	// Without both, a private hosted zone is not served and api-int does not resolve.
	for _, name := range []types.VpcAttributeName{types.VpcAttributeNameEnableDnsSupport, types.VpcAttributeNameEnableDnsHostnames} {
		out, err := in.EC2.DescribeVpcAttribute(ctx, &ec2.DescribeVpcAttributeInput{VpcId: &a.VPC.ID, Attribute: name})
		if err != nil {
			return err
		}
		value := out.EnableDnsSupport
		if name == types.VpcAttributeNameEnableDnsHostnames {
			value = out.EnableDnsHostnames
		}
		if value != nil && !sdk.ToBool(value.Value) {
			in.fail("Turn it on with aws ec2 modify-vpc-attribute.", "%s is off in %s, so the cluster's private names would not resolve", name, a.VPC.ID)
		}
	}
	return nil
}

func (in *inspection) checkSubnetLayout() {
	a := in.d.AWS
	for _, subnet := range a.Subnets {
		inside := func(network netip.Prefix) bool {
			return network.Contains(subnet.CIDR.Addr()) && network.Bits() <= subnet.CIDR.Bits()
		}
		if len(subnet.Roles) > 0 && !slices.ContainsFunc(in.d.MachineNetworks, inside) {
			in.fail("Make networking.machineNetwork cover the subnets"+regenerate, "the subnet %s (%s) lies outside the machine network", subnet.ID, subnet.CIDR)
		}
	}
	for _, balancer := range a.LoadBalancers {
		zones := map[string]string{}
		for _, subnet := range a.SubnetsFor(balancer.SubnetRole) {
			if other := zones[subnet.Zone]; other != "" {
				in.fail(changeSubnets, "the subnets %s and %s are both in %s, and a load balancer takes one in each zone", other, subnet.ID, subnet.Zone)
			}
			if !balancer.Internal && !subnet.Public {
				in.fail(changeSubnets, "the subnet %s is for the public load balancer, but has no route to an internet gateway", subnet.ID)
			}
			zones[subnet.Zone] = subnet.ID
		}
		// A network load balancer sends nothing to a zone in which it has no subnet.
		for _, machine := range append([]cluster.Instance{a.Bootstrap}, a.ControlPlane...) {
			if zones[machine.Zone] == "" {
				in.fail(changeSubnets, "the load balancer %s has no subnet (%s) in %s, and would not reach the machines there", balancer.Name, balancer.SubnetRole, machine.Zone)
			}
		}
	}
	for _, set := range a.Workers {
		for _, subnet := range a.Subnets {
			if subnet.Key() == set.Subnet && set.Zone != "" && subnet.Zone != set.Zone {
				in.fail("Correct the MachineSet"+regenerate, "the MachineSet %s is for %s, and its subnet %s is in %s", set.Name, set.Zone, subnet.ID, subnet.Zone)
			}
		}
	}
}
