package moto

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/sample"
)

// Store implements sandbox.Cloud. It plays the EBS CSI driver and Velero.
func (c *Cloud) Store(ctx context.Context, cluster *sample.Cluster, claims []sandbox.Claim) (data sandbox.Data, err error) {
	defer catch(&err)
	o := operators{Cloud: c, demands: demands{Cluster: cluster}}
	nodes := c.clusterInstances(ctx, cluster)
	require(len(nodes) > 0, "the cluster has no node")
	// Workers sort last, and a cluster without any runs workloads on its control plane.
	node := slices.MaxFunc(nodes, func(a, b ec2types.Instance) int {
		return strings.Compare(tagsOf(a.Tags)["Name"], tagsOf(b.Tags)["Name"])
	})
	data.Driver = "ebs.csi.aws.com"
	for i, claim := range claims {
		tags := o.driverTags(claim.VolumeName(), map[string]string{
			"CSIVolumeName": claim.VolumeName(), "KubernetesCluster": o.InfraID,
			"kubernetes.io/created-for/pv/name":  claim.VolumeName(),
			"kubernetes.io/created-for/pvc/name": claim.Name, "kubernetes.io/created-for/pvc/namespace": claim.Namespace,
		})
		id := must(c.EC2.CreateVolume(ctx, &ec2.CreateVolumeInput{
			AvailabilityZone: node.Placement.AvailabilityZone, Size: new(int32(sandbox.VolumeGiB)),
			VolumeType: ec2types.VolumeTypeGp3, Encrypted: new(true), TagSpecifications: tagSpec(ec2types.ResourceTypeVolume, tags),
		})).VolumeId
		data.Volumes = append(data.Volumes, sandbox.Volume{Claim: claim, ID: *id})
		if claim.Attached {
			must(c.EC2.AttachVolume(ctx, &ec2.AttachVolumeInput{VolumeId: id, InstanceId: node.InstanceId, Device: new("/dev/xvda" + string(rune('a'+i)))}))
		}
		if claim.BackedUp {
			data.Backups = append(data.Backups, o.backUp(ctx, id, claim, tags))
		}
	}

	bucket := o.makeBucket(ctx, o.InfraID+"-velero", o.owned("velero.io/backup-location", "default"))
	must(o.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("backups/nightly/nightly.tar.gz"), Body: strings.NewReader("objects")}))
	data.Backups = append(data.Backups, *bucket)
	return data, nil
}

// driverTags adds the tags that the driver gives both volumes and snapshots.
func (o operators) driverTags(name string, more map[string]string) map[string]string {
	tags := o.owned("Name", o.InfraID+"-dynamic-"+name)
	tags["ebs.csi.aws.com/cluster"] = "true"
	maps.Copy(tags, more)
	return tags
}

// backUp takes a retained volume's snapshot as the driver does, and any other
// as Velero does, with all the volume's tags, its name included.
func (o operators) backUp(ctx context.Context, volume *string, claim sandbox.Claim, volumeTags map[string]string) (id string) {
	tags := map[string]string{"velero.io/backup": "nightly", "velero.io/pv": claim.VolumeName()}
	maps.Copy(tags, volumeTags)
	if claim.Policy == sandbox.Retain {
		name := "snapshot-" + uuid.NewString()
		tags = o.driverTags(name, map[string]string{"CSIVolumeSnapshotName": name})
	}
	return *must(o.EC2.CreateSnapshot(ctx, &ec2.CreateSnapshotInput{
		VolumeId: volume, TagSpecifications: tagSpec(ec2types.ResourceTypeSnapshot, tags),
	})).SnapshotId
}
