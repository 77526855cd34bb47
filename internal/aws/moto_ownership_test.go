//go:build e2e

package aws

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/efs"
	efstypes "github.com/aws/aws-sdk-go-v2/service/efs/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"provisioner/internal/model"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/sample"
)

func (a account) makeBucket(name string, t tags, keys ...string) {
	must(a.S3.CreateBucket(a.ctx, &s3.CreateBucketInput{
		Bucket: &name, CreateBucketConfiguration: &s3types.CreateBucketConfiguration{LocationConstraint: s3types.BucketLocationConstraint(a.Region)},
	}))
	if len(t) > 0 {
		list := TagList[s3types.Tag](t)
		must(a.S3.PutBucketTagging(a.ctx, &s3.PutBucketTaggingInput{Bucket: &name, Tagging: &s3types.Tagging{TagSet: list}}))
	}
	for _, key := range keys {
		must(a.S3.PutObject(a.ctx, &s3.PutObjectInput{Bucket: &name, Key: &key, Body: strings.NewReader(key)}))
	}
}

// Three clusters share a VPC and a zone: prod, prod2, whose ID extends prod's,
// and a second prod that failed because its names were taken.
func testNeighbours(a account) {
	vpc := must(a.MakeVPC(a.ctx, a.Region+"a"))
	private := must(a.MakePrivateZone(a.ctx, vpc, sample.BaseDomain))
	check(a.MakeRecord(a.ctx, private, "wiki.prod."+sample.BaseDomain))
	company := a.snapshot()
	build := func(name, id string) *subject {
		return a.build(sample.Options{Name: name, InfraID: id, Subnets: append(vpc.Private, vpc.Public...), HostedZone: private, ControlPlanes: 1, Workers: new(1)})
	}
	prod2 := build("prod2", "prod-aaaaa2")
	onlyProd2 := a.snapshot()
	prod := build("prod", "prod-aaaaa")
	check(a.Populate(a.ctx, prod.sample))
	both := a.snapshot()

	check(a.destroy(build("prod", "prod-bbbbb").d.Identity))
	a.wantUnchanged(both)

	rule := a.makeGroup(vpc.ID, "database", tags{"team": "data"})
	a.allowFrom(rule, 5432, prod.id("node"))
	wantText(a.T, a.destroy(prod.bareID()), rule+" (database): it does not belong to this cluster, and has a rule")
	must(a.EC2.DeleteSecurityGroup(a.ctx, &ec2.DeleteSecurityGroupInput{GroupId: &rule}))
	check(a.destroy(prod.bareID()))
	a.wantUnchanged(onlyProd2)

	check(a.destroy(prod2.d.Identity))
	a.wantUnchanged(company)
}

// testUntagged has what carries one tag only, or none, and look-alikes that must stay.
func testUntagged(a account) {
	const id = "stray-aaaaa"
	a.makeBucket(id+"-image-registry-full", nil, "data")
	a.makeBucket(id+"-notes", nil)
	a.makeBucket("kept-for-"+id, tags{"team": "web"})
	must(a.IAM.CreateRole(a.ctx, &iam.CreateRoleInput{RoleName: new(id + "-bootstrap-role"), AssumeRolePolicyDocument: new("{}")}))
	must(a.IAM.CreateRole(a.ctx, &iam.CreateRoleInput{RoleName: new("users-own"), AssumeRolePolicyDocument: new("{}")}))
	must(a.IAM.CreateUser(a.ctx, &iam.CreateUserInput{UserName: new(id + "-person")}))
	must(a.EC2.CreateVolume(a.ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: new(a.Region + "a"), Size: new(int32(1)), TagSpecifications: TagSpecs(tags{ClusterTag(id): "Owned"}, "volume"),
	}))
	before := a.snapshot()

	s := a.build(sample.Options{Name: "stray", InfraID: id, ControlPlanes: 1, Workers: new(1)})
	check(a.Populate(a.ctx, s.sample))
	check(s.cloud.Mark(a.ctx, model.MarkProvisioned))
	s.makeUntagged()

	// The private zone is gone, and a new one never got its tags.
	private := zone{client: a.Route53, id: s.ids["zone"], name: s.d.Domain}
	check(private.empty(a.ctx))
	must(a.Route53.DeleteHostedZone(a.ctx, &route53.DeleteHostedZoneInput{Id: &private.id}))
	state := must(a.open(s.bareID()).inventory(a.ctx))
	if records := slices.DeleteFunc(state.Resources, func(r model.Resource) bool { return r.Kind != kindRecord }); len(records) != 2 || len(state.Unseen) != 1 {
		a.Errorf("without the private zone, the public records are %v, with %v unseen", records, state.Unseen)
	}
	s.makeZone(OwnedTag(id))
	must(a.ELB.DeleteLoadBalancer(a.ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: new(s.id("ext"))}))

	a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"), faults.Action("GetAccountAuthorizationDetails"))
	check(a.destroy(s.bareID()))
	a.wantUnchanged(before)
	if left := must(efs.NewFromConfig(a.Config).DescribeFileSystems(a.ctx, nil)).FileSystems; len(left) > 0 {
		a.Errorf("%d file systems are left", len(left))
	}
}

func (s *subject) makeUntagged() {
	id, vpc, uuid := s.d.InfraID, s.ids["vpc"], tags{uuidTag: s.d.ClusterID}
	var many []string
	for i := range 5 {
		many = append(many, fmt.Sprint("blob-", i))
	}
	s.makeBucket("old-registry", uuid, many...)
	s.inject(func(x *faults.Exchange) { // so that five objects are several pages
		x.Request.URL.RawQuery += "&max-keys=2"
		x.Forward()
	}, faults.Action("ListObjectVersions"), faults.Mentions("old-registry"))
	s.makeBucket(id+"-bootstrap", nil)
	must(s.S3.PutBucketTagging(s.ctx, &s3.PutBucketTaggingInput{Bucket: new("kept-for-" + id), Tagging: &s3types.Tagging{
		TagSet: []s3types.Tag{{Key: new("team"), Value: new("web")}, {Key: new(ClusterTag(id)), Value: new(Shared)}},
	}}))
	must(s.IAM.CreateUser(s.ctx, &iam.CreateUserInput{UserName: new("old-operator"), Tags: TagList[iamtypes.Tag](uuid)}))
	must(s.IAM.CreateInstanceProfile(s.ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: new(id + "-bootstrap-profile")}))
	must(s.IAM.TagRole(s.ctx, &iam.TagRoleInput{RoleName: new("users-own"), Tags: TagList[iamtypes.Tag](tags{ClusterTag(id): Shared})}))
	must(s.IAM.AddRoleToInstanceProfile(s.ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: new(id + "-bootstrap-profile"), RoleName: new("users-own")}))

	volume := must(s.EC2.CreateVolume(s.ctx, &ec2.CreateVolumeInput{AvailabilityZone: new(s.Region + "a"), Size: new(int32(1)), TagSpecifications: TagSpecs(uuid, "volume")}))
	must(s.EC2.CreateSnapshot(s.ctx, &ec2.CreateSnapshotInput{VolumeId: volume.VolumeId, TagSpecifications: s.owned("backup", "snapshot")}))
	must(s.EC2.StopInstances(s.ctx, &ec2.StopInstancesInput{InstanceIds: []string{s.id("master-0")}}))
	must(s.ELB.CreateTargetGroup(s.ctx, &elb.CreateTargetGroupInput{Name: new("detached"), Protocol: "TCP", Port: new(int32(1)), VpcId: &vpc, Tags: s.elbTags()}))

	must(s.EC2.AssociateVpcCidrBlock(s.ctx, &ec2.AssociateVpcCidrBlockInput{VpcId: &vpc, CidrBlock: new("10.1.0.0/16")}))
	subnet := must(s.EC2.CreateSubnet(s.ctx, &ec2.CreateSubnetInput{VpcId: &vpc, CidrBlock: new("10.1.0.0/24")}))
	table := must(s.EC2.CreateRouteTable(s.ctx, &ec2.CreateRouteTableInput{VpcId: &vpc})).RouteTable.RouteTableId
	must(s.EC2.CreateNetworkAcl(s.ctx, &ec2.CreateNetworkAclInput{VpcId: &vpc}))
	must(s.EC2.CreateVpcEndpoint(s.ctx, &ec2.CreateVpcEndpointInput{VpcId: &vpc, ServiceName: new("com.amazonaws." + s.Region + ".dynamodb"), RouteTableIds: []string{*table}}))
	group := s.makeGroup(vpc, "untagged", nil)
	s.allowFrom(group, 1, s.id("node"))
	s.allowFrom(s.id("node"), 1, group)
	s.allowFrom(*must(ec2Groups.describe(s.ctx, s.cloud.EC2, Filter("vpc-id", vpc), Filter("group-name", "default")))[0].GroupId, 1, s.id("node"))

	files := efs.NewFromConfig(s.Config)
	system := must(files.CreateFileSystem(s.ctx, &efs.CreateFileSystemInput{Tags: []efstypes.Tag{{Key: new(ClusterTag(id)), Value: new(Owned)}}}))
	must(files.CreateMountTarget(s.ctx, &efs.CreateMountTargetInput{FileSystemId: system.FileSystemId, SubnetId: subnet.Subnet.SubnetId, SecurityGroups: []string{group}}))
}

func testForeignResources(a account) {
	empty := a.snapshot()
	s := a.build(sample.Options{Name: "host", ControlPlanes: 1})
	subnet := s.subnet(s.d.AWS.ControlPlane[0].Subnet)
	left := func() string {
		var kinds []string
		for _, r := range sandbox.Compare(empty, a.snapshot()).Added {
			if r.Tags[ClusterTag(s.d.InfraID)] != "" || r.Tags[ProviderTag(s.d.InfraID)] != "" {
				kinds = append(kinds, r.Kind)
			}
		}
		return strings.Join(sortedSet(kinds), " ")
	}
	eni := *must(a.EC2.CreateNetworkInterface(a.ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: &subnet, Groups: []string{s.id("bootstrap-sg")}})).NetworkInterface.NetworkInterfaceId
	wantText(a.T, s.cloud.RemoveBootstrap(a.ctx), eni)

	// Another cluster was installed into this one's VPC, and keeps its way out.
	guest := *a.launch(subnet, nil, tags{ClusterTag("guest-aaaaa"): Owned}).InstanceId
	wantText(a.T, a.destroy(s.d.Identity), guest+": it belongs to the cluster guest-aaaaa", eni)
	if got := left(); got != "dhcp-options elastic-ip internet-gateway nat-gateway route-table security-group subnet vpc vpc-endpoint" {
		a.Errorf("left with a guest cluster: %s", got)
	}
	must(a.EC2.TerminateInstances(a.ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{guest}}))

	wantText(a.T, a.destroy(s.d.Identity), "network-interface "+eni+": this interface in "+subnet)
	if got := left(); got != "dhcp-options security-group subnet vpc" {
		a.Errorf("left with a foreign interface: %s", got)
	}
	must(a.EC2.DeleteNetworkInterface(a.ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &eni}))
	check(a.destroy(s.d.Identity))
	a.wantUnchanged(empty)
}

func testOrphanedRecord(a account) {
	deleted := func(digit, region string) string {
		return "a" + strings.Repeat(digit, 31) + "-1234567890." + region + ".elb.amazonaws.com"
	}
	vpc := must(a.MakeVPC(a.ctx, a.Region+"a"))
	live := *must(a.ELB.CreateLoadBalancer(a.ctx, &elb.CreateLoadBalancerInput{
		Name: new("a" + strings.Repeat("f", 31)), Type: "network", Subnets: []string{vpc.Private[0].ID},
	})).LoadBalancers[0].DNSName
	router := deleted("1", a.Region)
	for i, c := range []struct {
		about, name, private, public string
		goes                         bool
	}{
		{"the router's", "*.apps", router, router, true},
		{"a namesake's", "*.apps", router, deleted("2", a.Region), false},
		{"one for a live load balancer", "*.apps", live, live, false},
		{"one for another region", "*.apps", deleted("1", "eu-west-1"), deleted("1", "eu-west-1"), false},
		{"one for a CDN", "*.apps", "cdn.example.test", "cdn.example.test", false},
		{"one of the user's", "wiki", router, router, false},
	} {
		s := a.resolved(sample.Options{Name: fmt.Sprint("orphan", i)})
		s.ids["vpc"] = vpc.ID
		name, public := c.name+"."+s.d.Domain, zone{client: a.Route53, id: a.PublicZoneID}
		private := s.makeZone(OwnedTag(s.d.InfraID))
		a.alias(private, "api."+s.d.Domain, "api.example.test")
		a.alias(private, name, c.private)
		a.alias(public.id, name, c.public)
		if c.goes { // the proof must outlive a run that fails
			allow := a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"), faults.Mutating, faults.Mentions(public.id))
			wantText(a.T, a.destroy(s.bareID()), name, "AccessDenied")
			allow()
		}
		check(a.destroy(s.bareID()))
		if left := must(public.records(a.ctx, name)); (len(left) == 0) != c.goes {
			a.Errorf("%s: %d records are left", c.about, len(left))
		}
	}
}

// The credential operator goes on making and tagging users until its machine dies.
func testLateUsers(a account) {
	must(a.IAM.CreateUser(a.ctx, &iam.CreateUserInput{UserName: new("colleague"), Tags: TagList[iamtypes.Tag](tags{"team": "web"})}))
	before := a.snapshot()
	s := a.build(sample.Options{Name: "late", ControlPlanes: 1})
	owned := TagList[iamtypes.Tag](OwnedTags(s.d, ""))
	must(a.IAM.CreateUser(a.ctx, &iam.CreateUserInput{UserName: new("tagged-late")}))
	must(s.cloud.inventory(a.ctx))
	must(a.IAM.TagUser(a.ctx, &iam.TagUserInput{UserName: new("tagged-late"), Tags: owned}))
	must(a.IAM.CreateUser(a.ctx, &iam.CreateUserInput{UserName: new("made-late"), Tags: owned}))
	calls := a.calls(func() { check(s.cloud.destroyAll(a.ctx)) })
	a.wantUnchanged(before)
	if countOf(calls, "ListUsers") != 1 || slices.ContainsFunc(calls, faults.Mentions("colleague")) {
		a.Errorf("want one look for new users, and no known one read again: %v", actionsOf(calls))
	}
}

// Launch templates stand for the kinds that only EC2's index of tags lists.
func testTwoOwners(a account) {
	s := a.resolved(sample.Options{Name: "twice"})
	template := must(a.EC2.CreateLaunchTemplate(a.ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: new("twice"), LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: new(sample.AMI)},
	})).LaunchTemplate.LaunchTemplateId
	rival := TagList[ec2types.Tag](tags{ClusterTag("rival-aaaaa"): Owned})
	must(a.EC2.CreateTags(a.ctx, &ec2.CreateTagsInput{Resources: []string{*template}, Tags: append(TagList[ec2types.Tag](OwnedTags(s.d, "twice")), rival...)}))
	a.onlyReading(func() {
		wantText(a.T, a.destroy(s.d.Identity), *template, "also tagged as owned by the cluster rival-aaaaa")
	})
	must(a.EC2.DeleteTags(a.ctx, &ec2.DeleteTagsInput{Resources: []string{*template}, Tags: rival}))
	check(a.destroy(s.d.Identity))
	if left := must(a.EC2.DescribeLaunchTemplates(a.ctx, nil)).LaunchTemplates; len(left) > 0 {
		a.Errorf("%d launch templates are left", len(left))
	}
}
