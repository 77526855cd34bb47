package aws

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/stages"
)

const (
	markPrefix = "provisioner/"
	// uuidMark lets a destroy that knows only the ID find what has only the UUID.
	uuidMark = markPrefix + "cluster-uuid"
)

// markCarriers returns the cluster's security groups that outlast bootstrap.
// Unlike a VPC, every cluster has some, and they outlive its machines.
func (c *Cloud) markCarriers(ctx context.Context) ([]types.SecurityGroup, error) {
	o := c.owner()
	groups, err := c.describeGroups(ctx, filters{Filter("tag-key", o.keys()...)})
	return slices.DeleteFunc(groups, func(g types.SecurityGroup) bool { return !o.owns(fromEC2(g.Tags)) || o.isBootstrapGroup(g) }), err
}

// Marks returns the marks that are stored in the cloud.
func (c *Cloud) Marks(ctx context.Context) ([]stages.Mark, error) {
	groups, err := c.markCarriers(ctx)
	if err != nil {
		return nil, failure("read the cluster's marks", err)
	}
	all := []stages.Mark{stages.MarkProvisioned, stages.MarkBootstrapComplete, stages.MarkPreserved}
	return slices.DeleteFunc(all, func(mark stages.Mark) bool {
		return !slices.ContainsFunc(groups, func(g types.SecurityGroup) bool { return fromEC2(g.Tags)[markPrefix+string(mark)] != "" })
	}), nil
}

// Mark tags the control plane's security group, or any other of the cluster's
// while that one does not exist.
func (c *Cloud) Mark(ctx context.Context, mark stages.Mark) error {
	doing := "mark the cluster as " + string(mark)
	groups, err := c.markCarriers(ctx)
	if err != nil {
		return failure(doing, err)
	}
	if len(groups) == 0 {
		return fmt.Errorf("%s: it has no security group to carry the tag", doing)
	}
	controlPlane := slices.DeleteFunc(slices.Clone(groups), func(g types.SecurityGroup) bool {
		name := fromEC2(g.Tags)[nameTag]
		return name != c.id.InfraID+"-controlplane" && name != c.id.InfraID+"-master-sg"
	})
	if len(controlPlane) == 0 {
		controlPlane = groups[:1]
	}
	marks := tags{markPrefix + string(mark): "true"}
	if c.id.ClusterID != "" {
		marks[uuidMark] = c.id.ClusterID
	}
	ids := convert(controlPlane, func(g types.SecurityGroup) string { return text(g.GroupId) })
	return failure(doing, onceVisible(ctx, func() error {
		return only(c.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: EC2Tags(marks)}))
	}))
}

func (s *survey) learnUUID(ctx context.Context) error {
	if s.uuid != "" {
		return nil
	}
	groups, err := s.markCarriers(ctx)
	for _, group := range groups {
		if uuid := fromEC2(group.Tags)[uuidMark]; uuid != "" {
			s.uuid, s.uuidCarriers = uuid, append(s.uuidCarriers, keys(kindGroup, text(group.GroupId))...)
		}
	}
	return err
}
