//go:build e2e

package aws

import (
	"cmp"
	"crypto/rand"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/internal/cluster"
	"provisioner/internal/sandbox/sample"
)

const anyPolicy = `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"ec2:DescribeRegions","Resource":"*"}]}`

// build makes a cluster as a backend would, in a fraction of the time. Old
// names get IP targets and new ones instance targets, as with openshift-install.
func (a account) build(options sample.Options) *subject {
	s := a.resolved(options)
	check(s.cloud.Prepare(a.ctx, s.d))
	must(s.cloud.StageBootstrap(a.ctx, s.d, s.assets.BootstrapIgnition))
	s.ids["vpc"] = s.d.AWS.VPC.ID
	if !s.d.AWS.VPC.Existing {
		s.buildNetwork()
	}
	s.buildGroups()
	for _, profile := range s.d.AWS.Profiles {
		s.makeProfile(profile.Name, profile.Role, OwnedTags(s.d, ""))
	}
	var instances []types.Instance
	for _, machine := range append([]cluster.Instance{s.d.AWS.Bootstrap}, s.d.AWS.ControlPlane...) {
		groups := convert(machine.SecurityGroups, func(name string) string { return s.ids[name] })
		instance := s.launch(s.subnet(machine.Subnet), groups, OwnedTags(s.d, machine.Name))
		s.ids[machine.Name], instances = *instance.InstanceId, append(instances, instance)
	}
	for _, balancer := range s.d.AWS.LoadBalancers {
		s.buildBalancer(balancer, instances)
	}
	s.buildDNS()
	return s
}

func (s *subject) subnet(key string) string { return cmp.Or(s.ids[key], key) }

func (s *subject) owned(name string, kind types.ResourceType) []types.TagSpecification {
	return TagSpecs(OwnedTags(s.d, name), kind)
}

func (s *subject) buildNetwork() {
	ctx, api := s.ctx, s.EC2
	vpc := must(api.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new(s.d.AWS.VPC.CIDR.String()), TagSpecifications: s.owned(s.d.AWS.VPC.Name, "vpc")})).Vpc.VpcId
	s.ids["vpc"] = *vpc
	options := must(api.CreateDhcpOptions(ctx, &ec2.CreateDhcpOptionsInput{
		DhcpConfigurations: []types.NewDhcpConfiguration{{Key: new("domain-name"), Values: []string{"compute.test"}}},
	})).DhcpOptions.DhcpOptionsId
	must(api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{*options}, Tags: TagList[types.Tag](OwnedTags(s.d, "options"))}))
	must(api.AssociateDhcpOptions(ctx, &ec2.AssociateDhcpOptionsInput{VpcId: vpc, DhcpOptionsId: options}))
	gateway := must(api.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{TagSpecifications: s.owned("igw", "internet-gateway")})).InternetGateway.InternetGatewayId
	must(api.AttachInternetGateway(ctx, &ec2.AttachInternetGatewayInput{VpcId: vpc, InternetGatewayId: gateway}))
	for _, subnet := range s.d.AWS.Subnets {
		id := must(api.CreateSubnet(ctx, &ec2.CreateSubnetInput{
			VpcId: vpc, CidrBlock: new(subnet.CIDR.String()), AvailabilityZone: &subnet.Zone, TagSpecifications: s.owned(subnet.Name, "subnet"),
		})).Subnet.SubnetId
		s.ids[subnet.Name] = *id
		table := must(api.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: vpc, TagSpecifications: s.owned(subnet.Name, "route-table")})).RouteTable.RouteTableId
		must(api.AssociateRouteTable(ctx, &ec2.AssociateRouteTableInput{RouteTableId: table, SubnetId: id}))
		if subnet.Public {
			must(api.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: table, DestinationCidrBlock: new("0.0.0.0/0"), GatewayId: gateway}))
			must(api.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
				VpcId: vpc, ServiceName: new("com.amazonaws." + s.Region + ".s3"), RouteTableIds: []string{*table}, TagSpecifications: s.owned("s3", "vpc-endpoint"),
			}))
			address := must(api.AllocateAddress(ctx, &ec2.AllocateAddressInput{TagSpecifications: s.owned("eip", "elastic-ip")})).AllocationId
			must(api.CreateNatGateway(ctx, &ec2.CreateNatGatewayInput{SubnetId: id, AllocationId: address, TagSpecifications: s.owned("nat", "natgateway")}))
		}
	}
}

func (a account) makeGroup(vpc, name string, t tags) string {
	input := &ec2.CreateSecurityGroupInput{VpcId: &vpc, GroupName: &name, Description: &name}
	if len(t) > 0 {
		input.TagSpecifications = TagSpecs(t, "security-group")
	}
	return *must(a.EC2.CreateSecurityGroup(a.ctx, input)).GroupId
}

func (a account) allowFrom(group string, port int32, sources ...string) {
	pairs := convert(sources, func(id string) types.UserIdGroupPair { return types.UserIdGroupPair{GroupId: &id} })
	must(a.EC2.AuthorizeSecurityGroupIngress(a.ctx, &ec2.AuthorizeSecurityGroupIngressInput{
		GroupId: &group, IpPermissions: []types.IpPermission{{IpProtocol: new("tcp"), FromPort: &port, ToPort: &port, UserIdGroupPairs: pairs}},
	}))
}

// buildGroups lets every lasting group name every other.
func (s *subject) buildGroups() {
	var lasting []string
	for _, group := range s.d.AWS.SecurityGroups {
		t := tags{nameTag: group.Name, ProviderTag(s.d.InfraID): Owned}
		if group.ClusterTagged {
			t = OwnedTags(s.d, group.Name)
		}
		s.ids[group.Name] = s.makeGroup(s.ids["vpc"], group.Name, t)
		if !group.Bootstrap {
			lasting = append(lasting, s.ids[group.Name])
		}
	}
	for _, group := range lasting {
		s.allowFrom(group, 10250, lasting...)
	}
}

func (a account) makeProfile(name, role string, t tags) {
	must(a.IAM.CreateRole(a.ctx, &iam.CreateRoleInput{RoleName: &role, AssumeRolePolicyDocument: new("{}"), Tags: TagList[iamtypes.Tag](t)}))
	must(a.IAM.PutRolePolicy(a.ctx, &iam.PutRolePolicyInput{RoleName: &role, PolicyName: &role, PolicyDocument: new(anyPolicy)}))
	must(a.IAM.CreateInstanceProfile(a.ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: &name, Tags: TagList[iamtypes.Tag](t)}))
	must(a.IAM.AddRoleToInstanceProfile(a.ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &name, RoleName: &role}))
}

func (a account) launch(subnet string, groups []string, t tags) types.Instance {
	return must(a.EC2.RunInstances(a.ctx, &ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: new(sample.AMI), InstanceType: "m6i.xlarge",
		SubnetId: &subnet, SecurityGroupIds: groups, TagSpecifications: TagSpecs(t, "instance", "volume"),
	})).Instances[0]
}

func (s *subject) elbTags() []elbtypes.Tag {
	return TagList[elbtypes.Tag](OwnedTags(s.d, ""))
}

func (s *subject) buildBalancer(balancer cluster.LoadBalancer, instances []types.Instance) {
	made := must(s.ELB.CreateLoadBalancer(s.ctx, &elb.CreateLoadBalancerInput{
		Name: &balancer.Name, Type: "network", Tags: s.elbTags(),
		Subnets:        convert(s.d.AWS.SubnetsFor(balancer.SubnetRole), func(subnet cluster.Subnet) string { return s.subnet(subnet.Key()) }),
		SecurityGroups: convert(balancer.SecurityGroups, func(name string) string { return s.ids[name] }),
	})).LoadBalancers[0]
	s.ids[balancer.Name], s.ids["host "+balancer.Name] = *made.LoadBalancerArn, *made.DNSName
	kind, target := elbtypes.TargetTypeEnumInstance, func(i types.Instance) *string { return i.InstanceId }
	if s.d.Generation == cluster.UpTo415 {
		kind, target = elbtypes.TargetTypeEnumIp, func(i types.Instance) *string { return i.PrivateIpAddress }
	}
	for _, listener := range balancer.Listeners {
		port := new(int32(listener.Port))
		group := must(s.ELB.CreateTargetGroup(s.ctx, &elb.CreateTargetGroupInput{
			Name: &listener.TargetGroup, Protocol: "TCP", Port: port, VpcId: new(s.ids["vpc"]), TargetType: kind, Tags: s.elbTags(),
		})).TargetGroups[0].TargetGroupArn
		must(s.ELB.CreateListener(s.ctx, &elb.CreateListenerInput{
			LoadBalancerArn: made.LoadBalancerArn, Protocol: "TCP", Port: port, DefaultActions: []elbtypes.Action{{Type: "forward", TargetGroupArn: group}},
		}))
		must(s.ELB.RegisterTargets(s.ctx, &elb.RegisterTargetsInput{TargetGroupArn: group, Targets: convert(instances, func(i types.Instance) elbtypes.TargetDescription {
			return elbtypes.TargetDescription{Id: target(i), Port: port}
		})}))
	}
}

func (s *subject) makeZone(comment string) string {
	return newZone(nil, *must(s.Route53.CreateHostedZone(s.ctx, &route53.CreateHostedZoneInput{
		Name: &s.d.Domain, CallerReference: new(rand.Text()), HostedZoneConfig: &dnstypes.HostedZoneConfig{PrivateZone: true, Comment: &comment},
		VPC: &dnstypes.VPC{VPCId: new(s.ids["vpc"]), VPCRegion: dnstypes.VPCRegion(s.Region)},
	})).HostedZone).id
}

func (s *subject) buildDNS() {
	dns := s.d.AWS.DNS
	if s.ids["zone"] = dns.PrivateZoneID; dns.PrivateZoneID == "" {
		s.ids["zone"] = s.makeZone("")
		must(s.Route53.ChangeTagsForResource(s.ctx, &route53.ChangeTagsForResourceInput{
			ResourceType: "hostedzone", ResourceId: new(s.ids["zone"]), AddTags: TagList[dnstypes.Tag](OwnedTags(s.d, dns.PrivateZoneTag)),
		}))
	}
	for _, record := range dns.Records {
		zone := s.ids["zone"]
		if record.Public {
			zone = dns.PublicZoneID
		}
		s.alias(zone, record.Name, s.ids["host "+record.LoadBalancer])
	}
}

// alias leaves a name that is taken as it is, like a run that fails there.
func (a account) alias(zoneID, name, host string) {
	if len(must(zone{client: a.Route53, id: zoneID}.records(a.ctx, name))) > 0 {
		return
	}
	must(a.Route53.ChangeResourceRecordSets(a.ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &zoneID, ChangeBatch: &dnstypes.ChangeBatch{
		Changes: []dnstypes.Change{{Action: "CREATE", ResourceRecordSet: &dnstypes.ResourceRecordSet{
			Name: &name, Type: "A", AliasTarget: &dnstypes.AliasTarget{DNSName: new("dualstack." + host + "."), HostedZoneId: new("ZELB")},
		}}},
	}}))
}
