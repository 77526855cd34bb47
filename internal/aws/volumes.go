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

var ec2Volumes = defineEC2(kindVolume, "vol-", "",
	func(r types.Volume) ec2Head { return ec2Head{r.VolumeId, nil, r.Tags} },
	func(ctx context.Context, api *ec2.Client, f ...types.Filter) ([]types.Volume, error) {
		pages := ec2.NewDescribeVolumesPaginator(api, &ec2.DescribeVolumesInput{Filters: f})
		return Collect(ctx, pages, func(p *ec2.DescribeVolumesOutput) []types.Volume { return p.Volumes })
	})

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
	for f, volume := range ec2Volumes.all(s) {
		if volume.State == types.VolumeStateDeleted {
			continue
		}
		data := volumeData(f, gibibytes(volume.Size), s.command("ec2", "delete-volume", "--volume-id", f.ID))
		attachments := attachmentsOf(volume)
		_, seenAsDisk := s.disks.Load(f.ID)
		disk := len(attachments) == 0 && (seenAsDisk || f.tags[partMark] == f.ID)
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
		if volume.State != types.VolumeStateDeleting && (!disk || data.Always || f.neighbour != "") {
			f.Data = data
		}
		f.Remove = call(s.EC2.DeleteVolume, &ec2.DeleteVolumeInput{VolumeId: &f.ID})
		s.add(f)
	}
}

// prepareDisks comes before a machine's end, after which nothing shows which
// volumes were its own disks. The usual disk needs no call, as EC2 deletes it.
func (s *search) prepareDisks(instance types.Instance) step {
	return func(ctx context.Context) error {
		for f, volume := range ec2Volumes.all(s) {
			for _, a := range attachmentsOf(volume) {
				if text(a.InstanceId) != text(instance.InstanceId) || f.whose < shared || !isMachineDisk(a, instance) {
					continue
				}
				if err := s.prepareDisk(ctx, f, a); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func (s *search) prepareDisk(ctx context.Context, f found, a types.VolumeAttachment) error {
	kept, deleted := f.neighbour != "" || f.whose == shared, sdk.ToBool(a.DeleteOnTermination)
	if !kept {
		s.disks.Store(f.ID, true)
	}
	switch {
	case kept && deleted:
		_, err := s.EC2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
			InstanceId: a.InstanceId, BlockDeviceMappings: []types.InstanceBlockDeviceMappingSpecification{
				{DeviceName: a.Device, Ebs: &types.EbsInstanceBlockDeviceSpecification{VolumeId: &f.ID, DeleteOnTermination: new(false)}},
			},
		})
		return failure("keep "+f.ID+", which is not this cluster's alone, from going with the machine", unlessGone(err))
	case !kept && !deleted:
		if err := s.markAsPart(f.ID)(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn(fmt.Sprintf("cannot tag %s as a machine's disk, so it stays if this run is cut off: %v", f.ID, concise(err)))
		}
	}
	return nil
}
