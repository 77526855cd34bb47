package awsmodule

import (
	"context"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/aws"
)

const anywhere = "0.0.0.0/0"

// holdings is what EC2 lists as the cluster's.
type holdings struct {
	vpcs      []types.Vpc
	gateways  []types.InternetGateway
	subnets   []types.Subnet
	tables    []types.RouteTable
	endpoints []types.VpcEndpoint
	addresses []types.Address
	nats      []types.NatGateway
	groups    []types.SecurityGroup
	instances []types.Instance
}

func fetch[Page, Options, Entry any](ctx context.Context, group *errgroup.Group, into *[]Entry, pages aws.Paginator[Page, Options], entries func(*Page) []Entry) {
	group.Go(func() (err error) {
		*into, err = aws.Collect(ctx, pages, entries)
		return err
	})
}

func (s surveyor) listEC2(ctx context.Context) (*holdings, error) {
	h, c := &holdings{}, s.cloud.EC2
	owned := []types.Filter{aws.Filter("tag:"+aws.ClusterTag(s.infraID), aws.Owned)}
	// Groups have one of two ownership tags, which is checked afterwards.
	named := []types.Filter{aws.Filter("group-name", slices.Sorted(maps.Keys(s.SecurityGroups))...)}
	g, ctx := errgroup.WithContext(ctx)
	fetch(ctx, g, &h.groups, ec2.NewDescribeSecurityGroupsPaginator(c, &ec2.DescribeSecurityGroupsInput{Filters: named}),
		func(p *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return p.SecurityGroups })
	fetch(ctx, g, &h.instances, ec2.NewDescribeInstancesPaginator(c, &ec2.DescribeInstancesInput{Filters: owned}),
		func(p *ec2.DescribeInstancesOutput) (instances []types.Instance) {
			for _, reservation := range p.Reservations {
				instances = append(instances, reservation.Instances...)
			}
			return instances
		})
	if s.VPC == nil {
		return h, g.Wait()
	}
	fetch(ctx, g, &h.vpcs, ec2.NewDescribeVpcsPaginator(c, &ec2.DescribeVpcsInput{Filters: owned}),
		func(p *ec2.DescribeVpcsOutput) []types.Vpc { return p.Vpcs })
	fetch(ctx, g, &h.gateways, ec2.NewDescribeInternetGatewaysPaginator(c, &ec2.DescribeInternetGatewaysInput{Filters: owned}),
		func(p *ec2.DescribeInternetGatewaysOutput) []types.InternetGateway { return p.InternetGateways })
	fetch(ctx, g, &h.subnets, ec2.NewDescribeSubnetsPaginator(c, &ec2.DescribeSubnetsInput{Filters: owned}),
		func(p *ec2.DescribeSubnetsOutput) []types.Subnet { return p.Subnets })
	fetch(ctx, g, &h.tables, ec2.NewDescribeRouteTablesPaginator(c, &ec2.DescribeRouteTablesInput{Filters: owned}),
		func(p *ec2.DescribeRouteTablesOutput) []types.RouteTable { return p.RouteTables })
	fetch(ctx, g, &h.endpoints, ec2.NewDescribeVpcEndpointsPaginator(c, &ec2.DescribeVpcEndpointsInput{Filters: owned}),
		func(p *ec2.DescribeVpcEndpointsOutput) []types.VpcEndpoint { return p.VpcEndpoints })
	fetch(ctx, g, &h.nats, ec2.NewDescribeNatGatewaysPaginator(c, &ec2.DescribeNatGatewaysInput{Filter: owned}),
		func(p *ec2.DescribeNatGatewaysOutput) []types.NatGateway { return p.NatGateways })
	g.Go(func() error {
		reply, err := c.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: owned})
		if err == nil {
			h.addresses = reply.Addresses
		}
		return err
	})
	return h, g.Wait()
}

func (s surveyor) ec2(ctx context.Context) error {
	h, err := s.listEC2(ctx)
	if err != nil {
		return err
	}
	vpcID := s.ExistingVPCID
	if s.VPC != nil {
		vpcID = s.network(h)
	}
	s.instances(h)
	return s.securityGroups(ctx, h, vpcID)
}

// is reports whether tags say that an object is the cluster's and has the name.
func (s surveyor) is(tags []types.Tag, name string) bool {
	return slices.ContainsFunc(tags, func(t types.Tag) bool { return s.owns(t.Key, t.Value) }) &&
		slices.ContainsFunc(tags, func(t types.Tag) bool { return sdk.ToString(t.Key) == "Name" && sdk.ToString(t.Value) == name })
}

func (s surveyor) instances(h *holdings) {
	for name, m := range s.Machines {
		machine := keyed("module.control_plane", name)
		if m.Bootstrap {
			machine = s.bootstrapModule() + ".module.machine"
		}
		s.Claim(machine+".aws_instance.this", survey.Select(h.instances, func(i types.Instance) (survey.Object, bool) {
			object, phase := survey.Object{ID: sdk.ToString(i.InstanceId)}, types.InstanceStateNamePending
			if i.State != nil {
				phase = i.State.Name
			}
			switch phase {
			case types.InstanceStateNamePending:
				object.Pending = string(phase)
			case types.InstanceStateNameShuttingDown:
				object.Pending = survey.Deleting
			}
			if m.Bootstrap {
				object.Remove = remover(s.cloud.EC2.TerminateInstances, &ec2.TerminateInstancesInput{InstanceIds: []string{object.ID}})
			}
			return object, s.is(i.Tags, name) && phase != types.InstanceStateNameTerminated
		})...)
	}
}

func (s surveyor) securityGroups(ctx context.Context, h *holdings, vpcID string) error {
	parent := func(name string) state.Address {
		if s.SecurityGroups[name].Bootstrap {
			return s.bootstrapModule() + ".module.security_groups"
		}
		return "module.security_groups"
	}
	names := map[string]string{}
	for name := range s.SecurityGroups {
		found := survey.Select(h.groups, func(g types.SecurityGroup) (survey.Object, bool) {
			return survey.Object{ID: sdk.ToString(g.GroupId)}, s.is(g.Tags, name) && sdk.ToString(g.VpcId) == vpcID
		})
		if id := s.Claim(keyed(parent(name)+".aws_security_group.this", name), found...); len(found) > 0 {
			names[id] = name
		}
	}
	if len(names) == 0 {
		return nil
	}
	query := &ec2.DescribeSecurityGroupRulesInput{Filters: []types.Filter{aws.Filter("group-id", slices.Sorted(maps.Keys(names))...)}}
	rules, err := aws.Collect(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(s.cloud.EC2, query),
		func(p *ec2.DescribeSecurityGroupRulesOutput) []types.SecurityGroupRule { return p.SecurityGroupRules })
	for _, r := range rules {
		name, id := names[sdk.ToString(r.GroupId)], sdk.ToString(r.SecurityGroupRuleId)
		rule := module.Rule{
			Protocol: sdk.ToString(r.IpProtocol), CIDR: sdk.ToString(r.CidrIpv4),
			FromPort: int(sdk.ToInt32(r.FromPort)), ToPort: int(sdk.ToInt32(r.ToPort)),
		}
		if r.ReferencedGroupInfo != nil {
			rule.SourceGroup = names[sdk.ToString(r.ReferencedGroupInfo.GroupId)]
		}
		wanted, ours := s.SecurityGroups[name].Rules[rule.Key()]
		switch egress := sdk.ToBool(r.IsEgress); {
		case egress && name != "" && rule.Protocol == "-1" && rule.CIDR == anywhere:
			s.Note(keyed(parent(name)+".aws_vpc_security_group_egress_rule.this", name), id)
		// The key of an ICMP rule leaves out its type.
		case !egress && ours && (rule.Protocol != "icmp" || rule.FromPort == wanted.FromPort):
			s.Note(keyed(parent(name)+".aws_vpc_security_group_ingress_rule.this", name+" "+rule.Key()), id)
		}
	}
	return err
}
