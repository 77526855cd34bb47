package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// These queries take filters rather than IDs, since one unknown ID fails a call.

func (c *Cloud) describeInstances(ctx context.Context, f filters) ([]types.Instance, error) {
	pages := ec2.NewDescribeInstancesPaginator(c.EC2, &ec2.DescribeInstancesInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeInstancesOutput) (instances []types.Instance) {
		for _, reservation := range p.Reservations {
			instances = append(instances, reservation.Instances...)
		}
		return instances
	})
}

func (c *Cloud) describeAddresses(ctx context.Context, f filters) ([]types.Address, error) {
	out, err := c.EC2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: f})
	if err != nil {
		return nil, concise(err)
	}
	return out.Addresses, nil
}

func (c *Cloud) describeTags(ctx context.Context, f filters) ([]types.TagDescription, error) {
	pages := ec2.NewDescribeTagsPaginator(c.EC2, &ec2.DescribeTagsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeTagsOutput) []types.TagDescription { return p.Tags })
}

func (c *Cloud) describeInterfaces(ctx context.Context, f filters) ([]types.NetworkInterface, error) {
	pages := ec2.NewDescribeNetworkInterfacesPaginator(c.EC2, &ec2.DescribeNetworkInterfacesInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeNetworkInterfacesOutput) []types.NetworkInterface { return p.NetworkInterfaces })
}

func (c *Cloud) describeGroups(ctx context.Context, f filters) ([]types.SecurityGroup, error) {
	pages := ec2.NewDescribeSecurityGroupsPaginator(c.EC2, &ec2.DescribeSecurityGroupsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return p.SecurityGroups })
}

func (c *Cloud) describeVolumes(ctx context.Context, f filters) ([]types.Volume, error) {
	pages := ec2.NewDescribeVolumesPaginator(c.EC2, &ec2.DescribeVolumesInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeVolumesOutput) []types.Volume { return p.Volumes })
}

func (c *Cloud) describeSnapshots(ctx context.Context, f filters) ([]types.Snapshot, error) {
	pages := ec2.NewDescribeSnapshotsPaginator(c.EC2, &ec2.DescribeSnapshotsInput{Filters: f, OwnerIds: []string{"self"}})
	return Collect(ctx, pages, func(p *ec2.DescribeSnapshotsOutput) []types.Snapshot { return p.Snapshots })
}

func (c *Cloud) describeOwnImages(ctx context.Context, f filters) ([]types.Image, error) {
	pages := ec2.NewDescribeImagesPaginator(c.EC2, &ec2.DescribeImagesInput{Filters: f, Owners: []string{"self"}, IncludeDisabled: new(true)})
	return Collect(ctx, pages, func(p *ec2.DescribeImagesOutput) []types.Image { return p.Images })
}

func (c *Cloud) describeVPCs(ctx context.Context, f filters) ([]types.Vpc, error) {
	pages := ec2.NewDescribeVpcsPaginator(c.EC2, &ec2.DescribeVpcsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeVpcsOutput) []types.Vpc { return p.Vpcs })
}

func (c *Cloud) describeSubnets(ctx context.Context, f filters) ([]types.Subnet, error) {
	pages := ec2.NewDescribeSubnetsPaginator(c.EC2, &ec2.DescribeSubnetsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeSubnetsOutput) []types.Subnet { return p.Subnets })
}

func (c *Cloud) describeRouteTables(ctx context.Context, f filters) ([]types.RouteTable, error) {
	pages := ec2.NewDescribeRouteTablesPaginator(c.EC2, &ec2.DescribeRouteTablesInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeRouteTablesOutput) []types.RouteTable { return p.RouteTables })
}

func (c *Cloud) describeACLs(ctx context.Context, f filters) ([]types.NetworkAcl, error) {
	pages := ec2.NewDescribeNetworkAclsPaginator(c.EC2, &ec2.DescribeNetworkAclsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeNetworkAclsOutput) []types.NetworkAcl { return p.NetworkAcls })
}

func (c *Cloud) describeGateways(ctx context.Context, f filters) ([]types.InternetGateway, error) {
	pages := ec2.NewDescribeInternetGatewaysPaginator(c.EC2, &ec2.DescribeInternetGatewaysInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeInternetGatewaysOutput) []types.InternetGateway { return p.InternetGateways })
}

func (c *Cloud) describeNATs(ctx context.Context, f filters) ([]types.NatGateway, error) {
	pages := ec2.NewDescribeNatGatewaysPaginator(c.EC2, &ec2.DescribeNatGatewaysInput{Filter: f})
	return Collect(ctx, pages, func(p *ec2.DescribeNatGatewaysOutput) []types.NatGateway { return p.NatGateways })
}

func (c *Cloud) describeEndpoints(ctx context.Context, f filters) ([]types.VpcEndpoint, error) {
	pages := ec2.NewDescribeVpcEndpointsPaginator(c.EC2, &ec2.DescribeVpcEndpointsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeVpcEndpointsOutput) []types.VpcEndpoint { return p.VpcEndpoints })
}

func (c *Cloud) describeDHCPOptions(ctx context.Context, f filters) ([]types.DhcpOptions, error) {
	pages := ec2.NewDescribeDhcpOptionsPaginator(c.EC2, &ec2.DescribeDhcpOptionsInput{Filters: f})
	return Collect(ctx, pages, func(p *ec2.DescribeDhcpOptionsOutput) []types.DhcpOptions { return p.DhcpOptions })
}
