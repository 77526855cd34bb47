package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/cenkalti/backoff/v5"

	"provisioner/internal/cluster"
	"provisioner/internal/progress"
)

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
	all := []*cluster.Instance{&a.Bootstrap}
	for i := range a.ControlPlane {
		all = append(all, &a.ControlPlane[i])
	}
	for i := range a.Workers {
		all = append(all, &a.Workers[i].Instance)
	}
	return all
}

// startImageCopy returns the copy that an earlier run started, if it is sound.
func (c *Cloud) startImageCopy(ctx context.Context, d *cluster.Description) (string, error) {
	wanted, proof := d.AWS.ImageCopy, ownedTag(d.InfraID)
	images, err := c.describeOwnImages(ctx, filters{Filter("name", wanted.Name)})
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
		for _, snapshot := range snapshotsOf(image) {
			if err := c.markAsPart(ctx, snapshot); err != nil {
				return "", err
			}
		}
		// Workers look the image up by its Name tag, and must not find a failed one.
		if _, err := c.EC2.DeregisterImage(ctx, &ec2.DeregisterImageInput{ImageId: image.ImageId}); unlessGone(err) != nil {
			return "", err
		}
	}
	progress.Resource(c.log, kindImage, wanted.Name, progress.Creating)
	out, err := c.EC2.CopyImage(ctx, &ec2.CopyImageInput{
		Name: &wanted.Name, Description: &proof, SourceImageId: &wanted.SourceID, SourceRegion: &wanted.SourceRegion, Encrypted: new(true),
		TagSpecifications: TagSpecs(OwnedTags(d, wanted.Name), types.ResourceTypeImage, types.ResourceTypeSnapshot),
	})
	if err != nil {
		return "", err
	}
	return text(out.ImageId), nil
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
	images, err := c.describeOwnImages(ctx, filters{Filter("image-id", id)})
	if err != nil || len(images) == 0 {
		return "not listed", err
	}
	image := images[0]
	if !c.owner().owns(fromEC2(image.Tags)) {
		if _, err := c.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: EC2Tags(wantedTags)}); err != nil {
			return "not listed", concise(unlessGone(err))
		}
	}
	if image.State == types.ImageStatePending || image.State == types.ImageStateAvailable {
		return image.State, nil
	}
	reason := "EC2 gives no reason"
	if image.StateReason != nil {
		reason = text(image.StateReason.Message)
	}
	return image.State, fmt.Errorf("%s is %s: %s", id, image.State, reason)
}
