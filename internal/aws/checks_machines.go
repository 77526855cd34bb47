package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
)

// wantedMachines leaves out the worker sets that ask for no machine.
func wantedMachines(a *cluster.AWS) []cluster.Instance {
	all := append([]cluster.Instance{a.Bootstrap}, a.ControlPlane...)
	for _, set := range a.Workers {
		if set.Replicas > 0 {
			all = append(all, set.Instance)
		}
	}
	return all
}

func (in *inspection) checkImages(ctx context.Context) error {
	users := lo.GroupBy(wantedMachines(in.d.AWS), func(m cluster.Instance) string { return m.AMI })
	for _, id := range sortedSet(lo.Keys(users)) {
		if err := in.checkImage(ctx, in.EC2, id, users[id]); err != nil {
			return err
		}
	}
	wanted := in.d.AWS.ImageCopy
	if wanted == nil {
		return nil
	}
	source := ec2.NewFromConfig(in.config, func(o *ec2.Options) { o.Region = wanted.SourceRegion })
	return in.checkImage(ctx, source, wanted.SourceID, users[""])
}

func (in *inspection) checkImage(ctx context.Context, client *ec2.Client, id string, users []cluster.Instance) error {
	const remedy = "Set amiID to an RHCOS image of this region and the machines' architecture" + regenerate
	out, err := client.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}})
	if err != nil && !strings.HasPrefix(ErrorCode(err), "InvalidAMIID") {
		return err
	}
	if err != nil || len(out.Images) == 0 {
		in.fail(remedy, "the image %s does not exist in %s, or this account may not use it", id, client.Options().Region)
		return nil //nolint:nilerr // "not found" is the check's answer
	}
	image := out.Images[0]
	if image.State != types.ImageStateAvailable {
		in.fail(remedy, "the image %s is %s", id, image.State)
	}
	for _, machine := range users {
		if string(image.Architecture) != machine.Architecture {
			in.fail(remedy, "the image %s is for %s, and machines that use it are %s", id, image.Architecture, machine.Architecture)
		}
		for _, device := range image.BlockDeviceMappings {
			if text(device.DeviceName) == text(image.RootDeviceName) && device.Ebs != nil && machine.Disk.SizeGiB > 0 && int(sdk.ToInt32(device.Ebs.VolumeSize)) > machine.Disk.SizeGiB {
				in.fail("Raise rootVolume.size"+regenerate, "the image %s needs a disk of %d GiB, and rootVolume.size is %d", id, *device.Ebs.VolumeSize, machine.Disk.SizeGiB)
			}
		}
	}
	return nil
}

func (c *Cloud) instanceTypes(ctx context.Context, names []string) (map[string]types.InstanceTypeInfo, error) {
	var known []types.InstanceTypeInfo
	for batch := range slices.Chunk(names, mostFilterValues) {
		pages := ec2.NewDescribeInstanceTypesPaginator(c.EC2, &ec2.DescribeInstanceTypesInput{Filters: filters{Filter("instance-type", batch...)}})
		all, err := Collect(ctx, pages, func(p *ec2.DescribeInstanceTypesOutput) []types.InstanceTypeInfo { return p.InstanceTypes })
		if err != nil {
			return nil, err
		}
		known = append(known, all...)
	}
	return lo.KeyBy(known, func(info types.InstanceTypeInfo) string { return string(info.InstanceType) }), nil
}

func (in *inspection) checkInstanceTypes(ctx context.Context) error {
	machines := wantedMachines(in.d.AWS)
	names := distinct(machines, func(m cluster.Instance) string { return m.Type })
	known, err := in.instanceTypes(ctx, names)
	if err != nil {
		return err
	}
	offered, err := in.zonesOffering(ctx, names)
	if err != nil {
		return err
	}
	const remedy = "Change the pool's type or zones" + regenerate
	for _, m := range machines {
		info, exists := known[m.Type]
		zones := offered[m.Type]
		switch {
		case !exists || len(zones) == 0:
			in.fail(remedy, "the instance type %s is not offered in %s", m.Type, in.id.Region)
		case m.Zone != "" && !slices.Contains(zones, m.Zone):
			in.fail(remedy, "the instance type %s is not offered in %s, only in %s", m.Type, m.Zone, strings.Join(zones, ", "))
		case info.ProcessorInfo != nil && !slices.Contains(info.ProcessorInfo.SupportedArchitectures, types.ArchitectureType(m.Architecture)):
			in.fail("Change the pool's type or architecture"+regenerate, "the instance type %s cannot run %s", m.Type, m.Architecture)
		}
	}
	return nil
}

func (in *inspection) checkZones(ctx context.Context) error {
	zones, err := in.availabilityZones(ctx)
	if err != nil {
		return err
	}
	wanted := append(
		distinct(in.d.AWS.Subnets, func(s cluster.Subnet) string { return s.Zone }),
		distinct(wantedMachines(in.d.AWS), func(m cluster.Instance) string { return m.Zone })...)
	const remedy = "Change the pools' zones" + regenerate
	for _, name := range wanted {
		if zone, exists := zones[name]; !exists {
			in.fail(remedy, "this account has no zone %s in %s", name, in.id.Region)
		} else if zone.State != types.AvailabilityZoneStateAvailable {
			in.warn("Wait for AWS to restore it. "+remedy, "the zone %s is %s", name, zone.State)
		}
	}
	return nil
}

// The bootstrap machine reaches this first, since it has a group of its own.
const defaultGroupsPerInterface = 5

func (in *inspection) checkExtraGroups(ctx context.Context) error {
	var ids []string
	for _, machine := range machinesOf(in.d.AWS) {
		ids = append(ids, machine.ExtraGroupIDs...)
		if n := len(machine.SecurityGroups) + len(machine.ExtraGroupIDs); n > defaultGroupsPerInterface {
			in.warn("Raise the quota L-2AFB9258 of the service vpc if that has not been done, or list fewer additionalSecurityGroupIDs"+regenerate,
				"%s gets %d security groups, and by default AWS allows %d", machine.Name, n, defaultGroupsPerInterface)
		}
	}
	if ids = sortedSet(ids); len(ids) == 0 {
		return nil
	}
	groups, err := ec2Groups.describe(ctx, in.EC2, Filter("group-id", ids...))
	if err != nil {
		return err
	}
	const remedy = "Correct additionalSecurityGroupIDs" + regenerate
	for _, id := range ids {
		at := slices.IndexFunc(groups, func(g types.SecurityGroup) bool { return text(g.GroupId) == id })
		if at < 0 {
			in.fail(remedy, "the security group %s does not exist in %s", id, in.id.Region)
		} else if vpc := text(groups[at].VpcId); vpc != in.d.AWS.VPC.ID {
			in.fail(remedy, "the security group %s is in %s, and not in the subnets' VPC", id, vpc)
		} else if key := ClusterTag(in.d.InfraID); fromEC2(groups[at].Tags)[key] != "" {
			in.fail("Remove that tag from the group.", "the security group %s has the tag %s, and a second such group on a node breaks service load balancers", id, key)
		}
	}
	return nil
}
