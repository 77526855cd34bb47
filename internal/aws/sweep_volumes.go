package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

func attachmentsOf(volume types.Volume) []types.VolumeAttachment {
	return slices.DeleteFunc(slices.Clone(volume.Attachments), func(a types.VolumeAttachment) bool {
		return a.State == types.VolumeAttachmentStateDetached
	})
}

// isMachineDisk goes by the attachment, as a restored volume has the same tags.
func isMachineDisk(a types.VolumeAttachment, instance types.Instance) bool {
	return sdk.ToBool(a.DeleteOnTermination) || a.Device != nil && *a.Device == text(instance.RootDeviceName)
}

func (s *search) listVolumes() {
	for _, volume := range s.ec2.volumes.all() {
		if volume.State == types.VolumeStateDeleted {
			continue
		}
		f, t := s.ec2Resource(kindVolume, volume.VolumeId, volume.Tags), fromEC2(volume.Tags)
		data := volumeData(f, t, gibibytes(volume.Size), s.command("ec2", "delete-volume", "--volume-id", f.ID))
		attachments := attachmentsOf(volume)
		_, seenAsDisk := s.disks.Load(f.ID)
		disk := len(attachments) == 0 && (seenAsDisk || t[partMark] == f.ID)
		f.Bootstrap = s.isBootstrapName(f.Name)
		for _, a := range attachments {
			f.After = append(f.After, keys(kindInstance, text(a.InstanceId))...)
			if instance, ok := s.ourInstance(a.InstanceId); !ok {
				keepAlways(data, "it is attached to "+cmp.Or(text(a.InstanceId), text(a.AssociatedResource))+", which is not this cluster's")
			} else if isMachineDisk(a, instance) {
				disk = true
				s.partOf(&f, instance)
			}
		}
		if volume.State != types.VolumeStateDeleting && (!disk || data.Always || f.claim.neighbour != "") {
			f.Data = data
		}
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: volume.VolumeId}))
		}
		s.add(f)
	}
}

// settleDisks comes before a machine's end, after which nothing shows which
// volumes were its own disks. The usual disk needs no call, as EC2 deletes it.
func (s *search) settleDisks(ctx context.Context, instance types.Instance) error {
	for _, volume := range s.ec2.volumes.all() {
		id, c := text(volume.VolumeId), s.judge(fromEC2(volume.Tags))
		for _, a := range attachmentsOf(volume) {
			if text(a.InstanceId) != text(instance.InstanceId) || c.standing < shared || !isMachineDisk(a, instance) {
				continue
			}
			switch kept, deleted := c.neighbour != "" || c.standing == shared, sdk.ToBool(a.DeleteOnTermination); {
			case kept && deleted:
				_, err := s.EC2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
					InstanceId: instance.InstanceId, BlockDeviceMappings: []types.InstanceBlockDeviceMappingSpecification{
						{DeviceName: a.Device, Ebs: &types.EbsInstanceBlockDeviceSpecification{VolumeId: &id, DeleteOnTermination: new(false)}},
					},
				})
				if unlessGone(err) != nil {
					return failure("keep "+id+", which is not this cluster's alone, from going with the machine", err)
				}
			case !kept:
				s.disks.Store(id, true)
				if deleted {
					continue
				}
				if err := s.markAsPart(ctx, id); err != nil && ctx.Err() == nil {
					s.log.Warn(fmt.Sprintf("cannot tag %s as a machine's disk, so it stays if this run is cut off: %v", id, concise(err)))
				}
			}
		}
	}
	return nil
}
