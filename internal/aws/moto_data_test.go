//go:build e2e

package aws

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/efs"
	efstypes "github.com/aws/aws-sdk-go-v2/service/efs/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"provisioner/internal/model"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/sample"
	"provisioner/internal/sweep"
)

func (a account) makeVolume(t tags) string {
	return *must(a.EC2.CreateVolume(a.ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: new(a.Region + "a"), Size: new(int32(3)), TagSpecifications: TagSpecs(t, "volume"),
	})).VolumeId
}

func (a account) tag(id string, t tags) {
	must(a.EC2.CreateTags(a.ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: TagList[types.Tag](t)}))
}

func (a account) makeImage(name string, t tags) (image, snapshot string) {
	image = *must(a.EC2.CopyImage(a.ctx, &ec2.CopyImageInput{Name: &name, SourceImageId: new(sample.AMI), SourceRegion: &a.Region})).ImageId
	a.tag(image, t)
	return image, snapshotsOf(must(a.EC2.DescribeImages(a.ctx, &ec2.DescribeImagesInput{ImageIds: []string{image}})).Images[0])[0]
}

func efsTags(t tags) []efstypes.Tag {
	return TagList[efstypes.Tag](t)
}

func (s *subject) makeFileSystem(t tags, subnet, group string) string {
	id := must(s.cloud.efs.CreateFileSystem(s.ctx, &efs.CreateFileSystemInput{Tags: efsTags(t)})).FileSystemId
	must(s.cloud.efs.CreateMountTarget(s.ctx, &efs.CreateMountTargetInput{FileSystemId: id, SubnetId: &subnet, SecurityGroups: []string{group}}))
	return *id
}

func (s *subject) makeAccessPoint(system string, t tags) string {
	return *must(s.cloud.efs.CreateAccessPoint(s.ctx, &efs.CreateAccessPointInput{FileSystemId: &system, Tags: efsTags(t)})).AccessPointId
}

func (s *subject) mounts(system string) int {
	return len(must(s.cloud.efs.DescribeMountTargets(s.ctx, &efs.DescribeMountTargetsInput{FileSystemId: &system})).MountTargets)
}

// wantKept compares what stays with a part of each one's reason, by ID.
func (a account) wantKept(state *model.State, reasons ...map[string]string) {
	a.Helper()
	want := map[string]string{}
	for _, more := range reasons {
		maps.Copy(want, more)
	}
	for _, kept := range state.Kept {
		reason, wanted := want[kept.ID]
		if delete(want, kept.ID); !wanted || !strings.Contains(kept.Reason, reason) {
			a.Errorf("kept %+v, want the reason %q", kept, reason)
		} else if kept.Kind != kindGroup && (kept.Size == "" || !strings.Contains(kept.Command, kept.ID)) {
			a.Errorf("%+v is not told in full", kept)
		}
	}
	if len(want) > 0 || len(state.Resources) > 0 {
		a.Errorf("not kept: %v; left to delete: %v", want, state.Resources)
	}
}

func testData(a account) {
	elsewhere := must(a.MakeVPC(a.ctx, a.Region+"a"))
	theirGroup := a.makeGroup(elsewhere.ID, "files", tags{"team": "web"})
	theirMachine := a.launch(elsewhere.Private[0].ID, nil, tags{"team": "web"}).InstanceId
	s := a.build(sample.Options{Name: "data", ControlPlanes: 1})
	check(s.cloud.Mark(a.ctx, model.MarkProvisioned))
	id, master, owned := s.d.InfraID, s.id("master-0"), OwnedTags(s.d, "")
	with := func(key, value string) tags { return tags{ClusterTag(id): Owned, key: value} }
	subnet := s.subnet(s.d.AWS.ControlPlane[0].Subnet)

	// The root disk outlives its machine, and a restored copy has all its tags.
	instance := must(ec2Instances.describe(a.ctx, s.cloud.EC2, Filter("instance-id", master)))[0]
	root := *instance.BlockDeviceMappings[0].Ebs.VolumeId
	must(a.EC2.ModifyInstanceAttribute(a.ctx, &ec2.ModifyInstanceAttributeInput{InstanceId: &master, BlockDeviceMappings: []types.InstanceBlockDeviceMappingSpecification{
		{DeviceName: instance.RootDeviceName, Ebs: &types.EbsInstanceBlockDeviceSpecification{DeleteOnTermination: new(false)}},
	}}))
	restored := a.makeVolume(tags{ClusterTag(id): Owned, nameTag: id + "-bootstrap-vol", partMark: root})
	retained, deleted, lent := a.makeVolume(owned), a.makeVolume(owned), a.makeVolume(owned)
	must(a.EC2.AttachVolume(a.ctx, &ec2.AttachVolumeInput{VolumeId: &retained, InstanceId: &master, Device: new("/dev/xvdf")}))
	must(a.EC2.AttachVolume(a.ctx, &ec2.AttachVolumeInput{VolumeId: &lent, InstanceId: theirMachine, Device: new("/dev/xvdf")}))
	twice, old := a.makeVolume(with(ClusterTag("next-aaaaa"), Shared)), a.makeVolume(tags{uuidTag: s.d.ClusterID})

	_, bootSnapshot := a.makeImage(id+"-master", with(nameTag, id+"-ami-"+a.Region))
	copied, copiedSnapshot := a.makeImage("nightly", with(nameTag, id+"-ami-"+a.Region))
	managed, managedSnapshot := a.makeImage("AwsBackup_1", with(backupTag, master))
	_, lentSnapshot := a.makeImage("golden", tags{"team": "web"})
	a.tag(lentSnapshot, owned)

	lookalike, locked := id+"-image-registry-"+a.Region+"-backup", id+"-audit"
	a.makeBucket(lookalike, with(nameTag, id+"-image-registry"), "layer")
	a.makeBucket(locked, owned)
	a.inject(func(x *faults.Exchange) {
		_, _ = x.Writer.Write([]byte("<R><ObjectLockEnabled>Enabled</ObjectLockEnabled></R>"))
	}, faults.Mentions(locked), faults.Mentions("object-lock"))

	files, far := s.makeFileSystem(owned, subnet, s.id("node")), s.makeFileSystem(owned, elsewhere.Private[0].ID, theirGroup)
	keptPoint, deletedPoint, deletedFiles := s.makeAccessPoint(files, owned), s.makeAccessPoint(files, owned), s.makeFileSystem(owned, subnet, s.id("node"))

	public := zone{client: a.Route53, id: a.PublicZoneID}
	a.alias(public.id, "shop."+sample.BaseDomain, s.ids["host "+id+"-ext"])
	check(a.MakeRecord(a.ctx, s.ids["zone"], "db."+s.d.Domain))
	retag := &route53.ChangeTagsForResourceInput{ResourceType: "hostedzone", ResourceId: &public.id, AddTags: TagList[dnstypes.Tag](owned)}
	must(a.Route53.ChangeTagsForResource(a.ctx, retag))

	check(s.cloud.RemoveBootstrap(a.ctx))
	for _, r := range must(s.cloud.inventory(a.ctx)).Resources {
		if r.Kind == kindRecord && (r.Name == "db."+s.d.Domain) != strings.Contains(r.Value, " TTL=") {
			a.Errorf("the record %s has the value %q", r.Name, r.Value)
		}
	}

	// The run that had the answers dies when the machines are gone.
	policy := sweep.Policy{Reclaim: map[string]string{retained: "Retain", files: sweep.ReclaimPart, keptPoint: "Retain"}}
	for _, id := range []string{deleted, deletedPoint, deletedFiles, lent, twice, far} {
		policy.Reclaim[id] = sweep.ReclaimDelete
	}
	ctx, kill := context.WithCancel(a.ctx)
	defer kill()
	revive := a.inject(func(x *faults.Exchange) {
		kill()
		faults.Throttle(x)
	}, faults.Action("DeleteVolume", "DeleteSnapshot"))
	if _, err := s.cloud.Destroy(ctx, policy); !errors.Is(err, context.Canceled) {
		a.Fatal(err)
	}
	revive()

	always := map[string]string{
		lent: *theirMachine, twice: "next-aaaaa", managed: "AWS Backup", managedSnapshot: "", lentSnapshot: "golden", locked: "Object Lock",
		far: elsewhere.ID, public.id: "public zone",
	}
	a.wantKept(must(a.open(s.bareID()).Destroy(a.ctx, sweep.Policy{})), always, map[string]string{
		restored: "unknown", retained: "unknown", old: "unknown", files: "unknown", keptPoint: "unknown",
		copied: "backup", copiedSnapshot: "backup", lookalike: "neither",
	})
	left := a.snapshot()
	if slices.ContainsFunc(left, func(r sandbox.Resource) bool {
		return slices.Contains([]string{root, deleted, bootSnapshot, s.ids["vpc"]}, r.ID)
	}) {
		a.Errorf("the root disk, a volume to delete, the boot image's snapshot or the VPC is left")
	}
	if s.mounts(files) != 0 || s.mounts(far) != 1 {
		a.Errorf("mount targets: %d in the cluster's VPC, %d in another", s.mounts(files), s.mounts(far))
	}
	if len(must(public.records(a.ctx, s.d.Domain))) != 0 || len(must(public.records(a.ctx, "shop."+sample.BaseDomain))) != 1 {
		a.Errorf("the public zone has %v", must(public.records(a.ctx, sample.BaseDomain)))
	}
	if summary, _ := s.listed(); !summary.DataOnly {
		a.Errorf("listed as %+v", summary)
	}
	a.wantKept(must(a.open(s.bareID()).Destroy(a.ctx, sweep.Policy{IncludeData: true})), always)
	retag.AddTags, retag.RemoveTagKeys = nil, slices.Collect(maps.Keys(owned))
	must(a.Route53.ChangeTagsForResource(a.ctx, retag))
	must(s.cloud.efs.DeleteMountTarget(a.ctx, &efs.DeleteMountTargetInput{
		MountTargetId: must(s.cloud.efs.DescribeMountTargets(a.ctx, &efs.DescribeMountTargetsInput{FileSystemId: &far})).MountTargets[0].MountTargetId,
	}))
	must(s.cloud.efs.DeleteFileSystem(a.ctx, &efs.DeleteFileSystemInput{FileSystemId: &far}))
	must(a.S3.DeleteBucket(a.ctx, &s3.DeleteBucketInput{Bucket: &locked}))
}

// In an existing VPC, a mount target may serve machines that are not the cluster's.
func testFileSystemsInAnExistingVPC(a account) {
	vpc := must(a.MakeVPC(a.ctx, a.Region+"a"))
	s := a.build(sample.Options{Name: "guest", Subnets: append(vpc.Private, vpc.Public...), ControlPlanes: 1})
	owned, subnet := OwnedTags(s.d, ""), vpc.Private[0].ID
	apart := s.makeFileSystem(owned, subnet, a.makeGroup(vpc.ID, "nfs", tags{"team": "web"}))
	pinning, common := s.makeFileSystem(owned, subnet, s.id("lb")), s.makeFileSystem(owned, subnet, s.id("node"))
	theirs := s.makeAccessPoint(common, tags{ClusterTag("next-aaaaa"): Owned})
	next := a.makeGroup(vpc.ID, "next-node", tags{ClusterTag("next-bbbbb"): Owned})
	reached := s.makeFileSystem(owned, subnet, next)
	check(s.cloud.Mark(a.ctx, model.MarkProvisioned))
	must(a.EC2.CreateTags(a.ctx, &ec2.CreateTagsInput{Resources: []string{s.id("node")}, Tags: TagList[types.Tag](tags{markPrefix + "preserved": "true"})}))

	always := map[string]string{common: "next-aaaaa", s.id("node"): common, reached: "next-bbbbb"}
	a.wantKept(must(s.cloud.Destroy(a.ctx, sweep.Policy{})), always, map[string]string{apart: "unknown", pinning: "unknown"})
	if got := []int{s.mounts(apart), s.mounts(pinning), s.mounts(common)}; !slices.Equal(got, []int{1, 0, 1}) {
		a.Errorf("mount targets: %v", got)
	}
	if marks := must(s.cloud.Marks(a.ctx)); len(marks) > 0 {
		a.Errorf("the group that stays is still marked %v", marks)
	}
	must(s.cloud.efs.DeleteAccessPoint(a.ctx, &efs.DeleteAccessPointInput{AccessPointId: &theirs}))
	a.wantKept(must(a.open(s.bareID()).Destroy(a.ctx, sweep.Policy{IncludeData: true})), map[string]string{reached: "next-bbbbb"})
	must(a.EC2.DeleteTags(a.ctx, &ec2.DeleteTagsInput{Resources: []string{next}, Tags: []types.Tag{{Key: new(ClusterTag("next-bbbbb"))}}}))
	a.wantKept(must(a.open(s.bareID()).Destroy(a.ctx, sweep.Policy{IncludeData: true})))
}

func testLiveCluster(a account) {
	empty := a.snapshot()
	s := a.build(sample.Options{Name: "live", ControlPlanes: 1})
	wrong := s.bareID()
	wrong.Region = "us-west-2"
	a.onlyReading(func() { wantConfigError(a.T, a.destroy(wrong), "--region "+a.Region) })

	protect := func(on bool) {
		must(a.EC2.ModifyInstanceAttribute(a.ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId: new(s.id("master-0")), DisableApiTermination: &types.AttributeBooleanValue{Value: &on},
		}))
	}
	protect(true)
	for _, m := range must(s.cloud.Observe(a.ctx, sweep.Full)).Machines {
		if strings.Contains(m.Protection, m.ID+" --no-disable-api-termination") != (m.Role == model.RoleControlPlane) {
			a.Errorf("%s has the protection %q", m.Name, m.Protection)
		}
	}
	protect(false)

	// An account that denies other regions, and more, hides nothing that has a name.
	a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"), faults.Action("DescribeInstanceAttribute", "GetAccountAuthorizationDetails", "ListUsers"))
	a.inject(func(x *faults.Exchange) {
		if strings.Contains(x.Request.Header.Get("Authorization"), "/"+a.Region+"/") {
			x.Forward()
		} else {
			faults.Fail(http.StatusForbidden, "AccessDenied")(x)
		}
	}, faults.Action("GetResources", "DescribeInstances"))
	unseen := convert(must(a.open(s.bareID()).Observe(a.ctx, sweep.Full)).Unseen, func(u model.Unseen) string { return u.Kind })
	if !slices.Equal(unseen, []string{"global-resource", kindUser, "termination-protection"}) {
		a.Errorf("unseen: %v", unseen)
	}
	allow := a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"), faults.Action("DeleteRole", "ChangeResourceRecordSets"))
	wantText(a.T, a.destroy(s.bareID()), "AccessDenied")
	allow()
	check(a.destroy(s.bareID()))
	a.wantUnchanged(empty)
}

func testWrongAccount(a account) {
	vpc := must(a.MakeVPC(a.ctx, a.Region+"a"))
	options := sample.Options{Subnets: append(vpc.Private, vpc.Public...), HostedZone: must(a.MakePrivateZone(a.ctx, vpc, "account.test"))}
	s := a.describe(options)
	check(s.cloud.CheckAccount(a.ctx, s.d))
	for _, c := range []struct{ action, hidden string }{
		{"ListHostedZones", a.PublicZoneID}, {"ListHostedZones", options.HostedZone}, {"DescribeSubnets", "subnetSet"},
	} {
		show := a.inject(faults.Rewrite(func(_ faults.Call, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(c.hidden), []byte("other"))
		}), faults.Action(c.action))
		wantConfigError(a.T, s.cloud.CheckAccount(a.ctx, s.d), strings.Replace(c.hidden, "subnetSet", vpc.Private[0].ID, 1))
		show()
	}
	a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"))
	check(s.cloud.CheckAccount(a.ctx, s.d))
}

// Only a role and a restored volume are found, and neither tells the region.
func testWrongRegionWithoutAZone(a account) {
	s := a.describe(sample.Options{Name: "roles"})
	owned := OwnedTags(s.d, "")
	a.makeProfile(s.d.InfraID+"-master-profile", s.d.InfraID+"-master-role", owned)
	a.launch(must(a.MakeVPC(a.ctx, a.Region+"a")).Private[0].ID, nil, owned)
	wrong := s.bareID()
	wrong.Region = "us-west-2"
	must(a.EC2.CreateVolume(a.ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: new("us-west-2a"), Size: new(int32(1)), TagSpecifications: TagSpecs(owned, "volume"),
	}, func(o *ec2.Options) { o.Region = wrong.Region }))
	a.onlyReading(func() { wantConfigError(a.T, a.destroy(wrong), "it has machines there", "--region "+a.Region) })
	check(a.destroy(s.bareID()))
	check(a.destroy(wrong))
}
