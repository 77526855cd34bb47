package aws

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
)

const changeSubnets = "Correct the subnets of platform.aws" + regenerate

func (in *inspection) checkSubnets(ctx context.Context) error {
	a := in.d.AWS
	if !a.VPC.Existing {
		return nil
	}
	in.checkSubnetLayout()
	tables, err := ec2RouteTables.describe(ctx, in.EC2, Filter("vpc-id", a.VPC.ID))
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
		value := lo.Ternary(name == types.VpcAttributeNameEnableDnsSupport, out.EnableDnsSupport, out.EnableDnsHostnames)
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

func (in *inspection) serves(vpcs []dnstypes.VPC) bool {
	return slices.ContainsFunc(vpcs, func(vpc dnstypes.VPC) bool { return text(vpc.VPCId) == in.d.AWS.VPC.ID })
}

func (in *inspection) checkHostedZones(ctx context.Context) error {
	dns, domain := in.d.AWS.DNS, hostName(in.d.Domain)
	if dns.PublicZoneID != "" {
		z, _, err := getZone(ctx, in.Route53, dns.PublicZoneID)
		const remedy = "Use the account that the assets were made for, or generate them again."
		switch {
		case IsNotFound(err):
			in.fail(remedy, "the public hosted zone %s that the assets name does not exist in this account", dns.PublicZoneID)
		case err != nil:
			return err
		case z.private || !within(domain, z.name):
			in.fail(remedy, "the hosted zone %s (%s) is not a public zone for %s", z.id, z.name, domain)
		}
	}
	if dns.PrivateZoneID == "" {
		return in.checkZoneConflict(ctx)
	}
	z, vpcs, err := getZone(ctx, in.PrivateRoute53, dns.PrivateZoneID)
	const remedy = "Correct platform.aws.hostedZone and hostedZoneRole" + regenerate
	_, roleRefused := errors.AsType[*credentialsError](err)
	switch {
	case roleRefused && isDenied(err):
		in.fail("Let these credentials assume the role.", "the hostedZoneRole %s cannot be assumed", in.id.HostedZoneRole)
	case IsNotFound(err):
		in.fail(remedy, "the hosted zone %s does not exist", dns.PrivateZoneID)
	case err != nil:
		return err
	case !z.private || !within(domain, z.name):
		in.fail(remedy, "the hosted zone %s (%s) is not a private zone for %s", z.id, z.name, domain)
	case !in.serves(vpcs):
		in.fail("Associate the zone with the VPC.", "the hosted zone %s is not associated with %s", z.id, in.d.AWS.VPC.ID)
	}
	return nil
}

// checkZoneConflict looks for a zone that would make Route 53 refuse ours.
func (in *inspection) checkZoneConflict(ctx context.Context) error {
	if !in.d.AWS.VPC.Existing {
		return nil
	}
	zones, err := listZones(ctx, in.Route53)
	if err != nil {
		return err
	}
	for _, z := range zones {
		if !z.private || z.name != hostName(in.d.Domain) || z.comment == ZoneComment(in.d.InfraID) {
			continue
		}
		_, vpcs, err := getZone(ctx, in.Route53, z.id)
		if err != nil {
			return err
		}
		tagsOf, err := zoneTags(ctx, in.Route53, z.id)
		if err != nil {
			return err
		}
		if in.serves(vpcs) && !in.owner().owns(tagsOf[z.id]) {
			in.fail("Destroy the cluster that it belongs to, or choose another metadata.name or name the zone in platform.aws.hostedZone"+regenerate,
				"%s already has a private hosted zone for %s (%s)", in.d.AWS.VPC.ID, z.name, z.id)
		}
	}
	return nil
}

func (in *inspection) checkAPINames(ctx context.Context) error {
	dns := in.d.AWS.DNS
	for _, wanted := range dns.Records {
		z := zone{client: in.PrivateRoute53, id: dns.PrivateZoneID}
		if wanted.Public {
			z = zone{client: in.Route53, id: dns.PublicZoneID}
		}
		if z.id == "" {
			continue
		}
		name := hostName(wanted.Name)
		records, err := z.records(ctx, name)
		if unlessGone(err) != nil { // a missing zone is another check's finding
			return err
		}
		for _, record := range records {
			address := slices.Contains([]dnstypes.RRType{dnstypes.RRTypeA, dnstypes.RRTypeAaaa, dnstypes.RRTypeCname, dnstypes.RRTypeNs}, record.Type)
			targets := targetsOf(record)
			if hostName(text(record.Name)) != name || !address || slices.ContainsFunc(targets, in.owner().isAPIBalancerHost) {
				continue
			}
			if len(targets) == 0 {
				targets = valuesOf(record)
			}
			in.fail("Destroy the cluster that uses the name, or delete the record if it is a leftover, or choose another metadata.name"+regenerate,
				"the name %s is taken: in the zone %s it points at %s", name, z.id, strings.Join(targets, ", "))
		}
	}
	return nil
}
