package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

func snapshotsOf(image types.Image) []string {
	var ids []string
	for _, device := range image.BlockDeviceMappings {
		if device.Ebs != nil && device.Ebs.SnapshotId != nil {
			ids = append(ids, *device.Ebs.SnapshotId)
		}
	}
	return ids
}

// isBootImage knows our copy of the release's image and openshift-install's by
// the image's own name, which is unique in a region and cannot be changed.
func (s *search) isBootImage(image types.Image) bool {
	t, name := fromEC2(image.Tags), s.infraID+"-ami-"+s.id.Region
	installers := text(image.Name) == s.infraID+"-master" && (t[nameTag] == name || t[nameTag] == text(image.Name) && t["sourceAMI"] != "")
	return text(image.SourceInstanceId) == "" && (text(image.Name) == name || installers)
}

// readSnapshotHolds finds the locks and the images that keep a snapshot from
// being deleted. Without an answer, EC2's refusal says the same later.
func (s *search) readSnapshotHolds(ctx context.Context) error {
	var ids []string
	for _, tag := range s.ec2.tagged {
		if isIDOf(text(tag.ResourceId), "snap-") {
			ids = append(ids, *tag.ResourceId)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	optional := func(err error) error {
		if isDenied(err) || isUnsupported(err) {
			return nil
		}
		return err
	}
	return parallel.Run(ctx,
		func(ctx context.Context) error {
			return optional(s.ec2.images.read(ctx, Filter("block-device-mapping.snapshot-id", sortedSet(ids)...)))
		},
		func(ctx context.Context) error {
			input := &ec2.DescribeLockedSnapshotsInput{MaxResults: new(int32(1000))}
			for {
				page, err := s.EC2.DescribeLockedSnapshots(ctx, input)
				if err != nil {
					return optional(err)
				}
				for _, lock := range page.Snapshots {
					if lock.LockState != types.LockStateExpired {
						s.ec2.locked = append(s.ec2.locked, text(lock.SnapshotId))
					}
				}
				if input.NextToken = page.NextToken; text(page.NextToken) == "" {
					return nil
				}
			}
		})
}

// backupCommand cannot name the vault, which only AWS Backup knows.
func (s *search) backupCommand(arn string) string {
	return s.command("backup", "delete-recovery-point", "--backup-vault-name", "VAULT", "--recovery-point-arn", arn)
}

func (s *search) ec2BackupCommand(kind, id string) string {
	return s.backupCommand("arn:" + partitionOf(s.id.Region).name + ":ec2:" + s.id.Region + "::" + kind + "/" + id)
}

func (s *search) listSnapshots() {
	imageOf := s.listImages()
	for _, snapshot := range s.ec2.snapshots.all() {
		f, t := s.ec2Resource(kindSnapshot, snapshot.SnapshotId, snapshot.Tags), fromEC2(snapshot.Tags)
		image, backsOurs := imageOf[f.ID]
		if backsOurs {
			f.claim = f.claim.presumed("untagged, and holds the cluster's own image " + image.ID)
		}
		data := &sweep.Data{
			Reason: "a snapshot may be a backup", Size: gibibytes(snapshot.VolumeSize), Command: s.command("ec2", "delete-snapshot", "--snapshot-id", f.ID),
		}
		if _, managed := t[backupTag]; managed {
			keepAlways(data, backupReason)
			data.Command = s.ec2BackupCommand(kindSnapshot, f.ID)
		} else if slices.Contains(s.ec2.locked, f.ID) {
			keepAlways(data, "it is locked")
		}
		// An image that stays keeps its snapshots, whatever they are called here.
		ofBootImage := backsOurs && image.Data == nil || !backsOurs && t[partMark] == f.ID
		f.Data, data.Disposable = data, ofBootImage && !data.Always && f.claim.neighbour == ""
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: snapshot.SnapshotId}))
		}
		s.add(f)
	}
}

// listImages returns the image of ours that each snapshot backs.
func (s *search) listImages() map[string]sweep.Item {
	imageOf := map[string]sweep.Item{}
	for _, image := range s.ec2.images.all() {
		if image.State == types.ImageStateDeregistered {
			continue
		}
		f := s.ec2Resource(kindImage, image.ImageId, image.Tags)
		f.Name, f.Before = cmp.Or(f.Name, text(image.Name)), keys(kindSnapshot, snapshotsOf(image)...)
		f.Data = s.imageData(image, f.claim)
		if f.claim.standing < shared {
			s.append(sweep.Item{Resource: f.Resource, Before: f.Before, Foreign: true, Data: &sweep.Data{}})
			continue
		}
		var steps []func(context.Context) error
		for _, id := range snapshotsOf(image) {
			snapshot, exists := s.ec2.snapshots.rows[id]
			if !exists || f.claim.standing != ours {
				continue
			}
			imageOf[id] = f.Item
			if standing := s.judge(fromEC2(snapshot.Tags)).standing; f.Data == nil && (standing == unclaimed || standing == ours) {
				steps = append(steps, func(ctx context.Context) error { return s.markAsPart(ctx, id) })
			} else if standing == unclaimed {
				steps = append(steps, func(ctx context.Context) error { return unlessGone(s.adopt(ctx, id)) })
			}
		}
		f.Remove = func(ctx context.Context) error {
			if err := parallel.Run(ctx, steps...); err != nil {
				return err
			}
			return only(s.EC2.DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: image.ImageId}))
		}
		s.add(f)
	}
	return imageOf
}

// imageData is nil for the boot image, unless something protects it.
func (s *search) imageData(image types.Image, c claim) *sweep.Data {
	var size int32
	for _, device := range image.BlockDeviceMappings {
		if device.Ebs != nil && device.Ebs.VolumeSize != nil {
			size += *device.Ebs.VolumeSize
		}
	}
	data := &sweep.Data{
		Reason: "it is not the cluster's boot image, so it may be a backup", Size: gibibytes(&size),
		Command: s.command("ec2", "deregister-image", "--image-id", text(image.ImageId)),
	}
	if _, managed := fromEC2(image.Tags)[backupTag]; managed {
		keepAlways(data, backupReason)
		data.Command = s.ec2BackupCommand(kindImage, text(image.ImageId))
	} else if protection := text(image.DeregistrationProtection); protection != "" && !strings.EqualFold(protection, "disabled") {
		keepAlways(data, "its deregistration protection is "+protection)
	}
	if s.isBootImage(image) && !data.Always && c.neighbour == "" {
		return nil
	}
	return data
}
