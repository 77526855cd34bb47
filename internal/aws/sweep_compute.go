package aws

import (
	"context"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/sweep"
)

func stateOf(instance types.Instance) types.InstanceStateName {
	if instance.State == nil {
		return ""
	}
	return instance.State.Name
}

func alive(instance types.Instance) bool {
	return stateOf(instance) != types.InstanceStateNameTerminated
}

func groupKeys(groups []types.GroupIdentifier) []sweep.Key {
	return keys(kindGroup, convert(groups, func(g types.GroupIdentifier) string { return text(g.GroupId) })...)
}

// ourInstance also finds one that was terminated a short while ago.
func (s *survey) ourInstance(id *string) (instance types.Instance, bootstrap, ok bool) {
	instance = s.ec2.instances.rows[text(id)]
	return instance, s.isBootstrapInstance(instance), s.owns(fromEC2(instance.Tags))
}

func (o owner) isBootstrapInstance(instance types.Instance) bool {
	t := fromEC2(instance.Tags)
	return o.owns(t) && o.isBootstrapName(t[nameTag])
}

func (s *survey) listInstances() {
	for _, instance := range s.ec2.instances.all() {
		if !alive(instance) {
			continue
		}
		f := s.ec2Resource(kindInstance, instance.InstanceId, instance.Tags)
		f.Bootstrap, f.Creator = s.isBootstrapName(f.Name), s.scope != bootstrapSet
		f.Before = slices.Concat(groupKeys(instance.SecurityGroups), keys(kindSubnet, text(instance.SubnetId)), keys(kindVPC, text(instance.VpcId)))
		if instance.PublicIpAddress != nil {
			f.Before = append(f.Before, s.gatewaysOf(instance.VpcId)...)
		}
		f.After = []sweep.Key{{Kind: kindTarget}}
		f.Remove = s.terminator(f.ID, stateOf(instance) == types.InstanceStateNameShuttingDown)
		s.add(f)
	}
}

func (s *survey) terminator(id string, asked bool) func(context.Context) error {
	return func(ctx context.Context) error {
		if !asked {
			if _, err := s.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}}); err != nil {
				return err
			}
			asked = true
		}
		instances, err := s.describeInstances(ctx, filters{Filter("instance-id", id)})
		if i := slices.IndexFunc(instances, alive); i >= 0 {
			return sweep.Pending("still " + string(stateOf(instances[i])))
		}
		return err
	}
}

func snapshotsOf(image types.Image) []string {
	var ids []string
	for _, device := range image.BlockDeviceMappings {
		if device.Ebs != nil && device.Ebs.SnapshotId != nil {
			ids = append(ids, *device.Ebs.SnapshotId)
		}
	}
	return ids
}

func (s *survey) listStorage() {
	for _, volume := range s.ec2.volumes.all() {
		if volume.State == types.VolumeStateDeleted {
			continue
		}
		f := s.ec2Resource(kindVolume, volume.VolumeId, volume.Tags)
		f.Bootstrap = s.isBootstrapName(f.Name)
		for _, attachment := range volume.Attachments {
			f.After = append(f.After, keys(kindInstance, text(attachment.InstanceId))...)
			if _, bootstrap, ok := s.ourInstance(attachment.InstanceId); !ok {
				f.Obstacle = "it is attached to " + text(attachment.InstanceId) + ", which is not this cluster's; detach it"
			} else if bootstrap && sdk.ToBool(attachment.DeleteOnTermination) {
				f.Bootstrap = true
			}
		}
		if f.Obstacle == "" {
			f.Remove = func(ctx context.Context) error {
				return only(s.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: volume.VolumeId}))
			}
		}
		s.add(f)
	}
	imageOf := s.listImages()
	for _, snapshot := range s.ec2.snapshots.all() {
		f := s.ec2Resource(kindSnapshot, snapshot.SnapshotId, snapshot.Tags)
		if image := imageOf[f.ID]; image != "" {
			f.claim = f.claim.presumed("untagged, and holds the cluster's own image " + image)
		}
		f.Remove = func(ctx context.Context) error {
			return only(s.EC2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: snapshot.SnapshotId}))
		}
		s.add(f)
	}
}

// listImages returns the image of ours that each snapshot backs.
func (s *survey) listImages() map[string]string {
	imageOf := map[string]string{}
	for _, image := range s.ec2.images.all() {
		if image.State == types.ImageStateDeregistered {
			continue
		}
		f := s.ec2Resource(kindImage, image.ImageId, image.Tags)
		f.Before = keys(kindSnapshot, snapshotsOf(image)...)
		var untagged []string
		for _, id := range snapshotsOf(image) {
			if snapshot, exists := s.ec2.snapshots.rows[id]; exists && f.claim.standing == ours && s.judge(fromEC2(snapshot.Tags)).standing == unclaimed {
				imageOf[id], untagged = f.ID, append(untagged, id)
			}
		}
		f.Remove = func(ctx context.Context) error {
			for _, id := range untagged {
				if err := unlessGone(s.adopt(ctx, id)); err != nil {
					return err
				}
			}
			return only(s.EC2.DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: image.ImageId}))
		}
		s.add(f)
	}
	return imageOf
}

func (s *survey) listAddresses() {
	for _, address := range s.ec2.addresses.all() {
		f := s.ec2Resource(kindAddress, address.AllocationId, address.Tags)
		f.Bootstrap = s.isBootstrapName(f.Name)
		instance, bootstrap, onOurs := s.ourInstance(address.InstanceId)
		if bootstrap && alive(instance) {
			// Once the machine is gone, nothing may say that this address was its.
			f.Bootstrap, f.Early = true, true
			f.After, f.ProvenBy = []sweep.Key{{Kind: kindTarget}}, keys(kindInstance, text(address.InstanceId))
		} else {
			f.After = append(keys(kindInstance, text(address.InstanceId)), keys(kindInterface, text(address.NetworkInterfaceId))...)
		}
		f.Remove = func(ctx context.Context) error { return s.release(ctx, address, onOurs) }
		s.add(f)
	}
}

// release reads first, as EC2 answers for an address in use with AuthFailure.
func (s *survey) release(ctx context.Context, listed types.Address, onOurInstance bool) error {
	addresses, err := s.describeAddresses(ctx, filters{Filter("allocation-id", *listed.AllocationId)})
	if err != nil || len(addresses) == 0 {
		return err
	}
	if now := addresses[0]; text(now.AssociationId) != "" {
		if !onOurInstance || *now.AssociationId != text(listed.AssociationId) {
			return inUse("it is still associated with %s", text(now.NetworkInterfaceId))
		}
		if err := unlessGone(only(s.EC2.DisassociateAddress(ctx, &ec2.DisassociateAddressInput{AssociationId: now.AssociationId}))); err != nil {
			return err
		}
	}
	_, err = s.EC2.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: listed.AllocationId, NetworkBorderGroup: listed.NetworkBorderGroup})
	if ErrorCode(err) == "AuthFailure" { // the read above shows that the credentials are good
		return inUse("%v", concise(err))
	}
	return err
}
