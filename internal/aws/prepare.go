package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/cenkalti/backoff/v5"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
	"provisioner/internal/progress"
)

// Prepare tags the user's subnets and zone as shared, and copies the AMI where
// the region has none. The user's roles get no tag: nothing reads it, and after
// a crash only a scan of every role could find it again.
func (c *Cloud) Prepare(ctx context.Context, d *cluster.Description) error {
	return parallel.Run(ctx,
		func(ctx context.Context) error { return failure("tag the existing subnets", c.shareSubnets(ctx, d)) },
		func(ctx context.Context) error { return failure("tag the existing hosted zone", c.shareZone(ctx, d)) },
		func(ctx context.Context) error { return failure("tag the cluster's record", c.tagRecord(ctx, d)) },
		func(ctx context.Context) error { return c.copyImage(ctx, d) })
}

func (c *Cloud) shareSubnets(ctx context.Context, d *cluster.Description) error {
	if !d.AWS.VPC.Existing {
		return nil
	}
	key := ClusterTag(d.InfraID)
	subnets, err := ec2Subnets.describe(ctx, c.EC2, Filter("subnet-id", subnetIDs(d.AWS)...))
	subnets = slices.DeleteFunc(subnets, func(s types.Subnet) bool { return fromEC2(s.Tags)[key] == Shared })
	if err != nil || len(subnets) == 0 {
		return err
	}
	ids := convert(subnets, func(s types.Subnet) string { return text(s.SubnetId) })
	return c.tagEC2(tags{key: Shared}, ids...)(ctx)
}

func (c *Cloud) shareZone(ctx context.Context, d *cluster.Description) error {
	id, key := d.AWS.DNS.PrivateZoneID, ClusterTag(d.InfraID)
	if id == "" {
		return nil
	}
	current, err := zoneTags(ctx, c.PrivateRoute53, id)
	if err != nil || current[id][key] == Shared {
		return err
	}
	return zone{client: c.PrivateRoute53, id: id}.changeTags(tags{key: Shared}, nil)(ctx)
}

const imageCopyTimeout = 45 * time.Minute

func (c *Cloud) copyImage(ctx context.Context, d *cluster.Description) error {
	wanted := d.AWS.ImageCopy
	if wanted == nil {
		return nil
	}
	id, err := c.startImageCopy(ctx, d)
	if err == nil {
		err = c.awaitImage(ctx, id, OwnedTags(d, wanted.Name))
	}
	if err != nil {
		return failure(fmt.Sprintf("copy the image %s from %s", wanted.SourceID, wanted.SourceRegion), err)
	}
	progress.Resource(c.log, kindImage, wanted.Name, progress.Created)
	for _, machine := range machinesOf(d.AWS) {
		if machine.AMI == "" {
			machine.AMI = id
		}
	}
	return nil
}

// machinesOf returns the bootstrap machine, the control plane and the worker sets.
func machinesOf(a *cluster.AWS) []*cluster.Instance {
	all := append([]*cluster.Instance{&a.Bootstrap}, lo.ToSlicePtr(a.ControlPlane)...)
	for i := range a.Workers {
		all = append(all, &a.Workers[i].Instance)
	}
	return all
}

// startImageCopy returns the copy that an earlier run started, if it is sound.
func (c *Cloud) startImageCopy(ctx context.Context, d *cluster.Description) (string, error) {
	wanted, proof := d.AWS.ImageCopy, ownedTag(d.InfraID)
	images, err := ec2Images.describe(ctx, c.EC2, Filter("name", wanted.Name))
	if err != nil {
		return "", err
	}
	for _, image := range images {
		if !c.owner().owns(fromEC2(image.Tags)) && text(image.Description) != proof {
			continue
		}
		if image.State == types.ImageStatePending || image.State == types.ImageStateAvailable {
			return text(image.ImageId), nil
		}
		// Workers look the image up by its Name tag, and must not find a failed one.
		deregister := orGone(call(c.EC2.DeregisterImage, &ec2.DeregisterImageInput{ImageId: image.ImageId}))
		if err := inOrder(append(convert(snapshotsOf(image), c.markAsPart), deregister)...)(ctx); err != nil {
			return "", err
		}
	}
	progress.Resource(c.log, kindImage, wanted.Name, progress.Creating)
	out, err := c.EC2.CopyImage(ctx, &ec2.CopyImageInput{
		Name: &wanted.Name, Description: &proof, SourceImageId: &wanted.SourceID, SourceRegion: &wanted.SourceRegion, Encrypted: new(true),
		TagSpecifications: TagSpecs(OwnedTags(d, wanted.Name), types.ResourceTypeImage, types.ResourceTypeSnapshot),
	})
	return text(lo.FromPtr(out).ImageId), err
}

func (c *Cloud) awaitImage(ctx context.Context, id string, wantedTags tags) error {
	wait := progress.StartWait(c.log, "the image "+id)
	defer wait.End()
	ctx, cancel := context.WithTimeoutCause(ctx, imageCopyTimeout, fmt.Errorf("gave up after %s", imageCopyTimeout))
	defer cancel()
	pace := backoff.NewExponentialBackOff()
	pace.MaxInterval = 2 * maxBackoff
	notYet := errors.New("not ready")
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		state, err := c.imageState(ctx, id, wantedTags)
		if err != nil || state == types.ImageStateAvailable {
			return struct{}{}, backoff.Permanent(err)
		}
		wait.Observe(string(state))
		return struct{}{}, notYet
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0))
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%s is still %s; run the same command to go on waiting: %w", id, cmp.Or(wait.Last(), "being copied"), context.Cause(ctx))
	}
	return err
}

// imageState also tags the image, for endpoints that do not tag while copying.
func (c *Cloud) imageState(ctx context.Context, id string, wantedTags tags) (types.ImageState, error) {
	images, err := ec2Images.describe(ctx, c.EC2, Filter("image-id", id))
	if err != nil || len(images) == 0 {
		return "not listed", err
	}
	image := images[0]
	if !c.owner().owns(fromEC2(image.Tags)) {
		if err := c.tagEC2(wantedTags, id)(ctx); err != nil {
			return "not listed", concise(unlessGone(err))
		}
	}
	if image.State == types.ImageStatePending || image.State == types.ImageStateAvailable {
		return image.State, nil
	}
	reason := cmp.Or(text(lo.FromPtr(image.StateReason).Message), "EC2 gives no reason")
	return image.State, fmt.Errorf("%s is %s: %s", id, image.State, reason)
}
