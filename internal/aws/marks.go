package aws

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/model"
)

const (
	markPrefix = "provisioner/"
	// uuidMark lets a destroy that knows only the ID find what has only the UUID.
	uuidMark = markPrefix + "cluster-uuid"
)

// markGroups returns the cluster's security groups that outlast bootstrap.
// Unlike a VPC, every cluster has some, and they outlive its machines.
func (c *Cloud) markGroups(ctx context.Context) ([]types.SecurityGroup, error) {
	o := c.owner()
	groups, err := c.describeGroups(ctx, filters{Filter("tag-key", o.keys()...)})
	return slices.DeleteFunc(groups, func(g types.SecurityGroup) bool { return !o.owns(fromEC2(g.Tags)) || o.isBootstrapGroup(g) }), err
}

// Marks returns the marks that are stored in the cloud.
func (c *Cloud) Marks(ctx context.Context) ([]model.Mark, error) {
	groups, err := c.markGroups(ctx)
	if err != nil {
		return nil, failure("read the cluster's marks", err)
	}
	all := []model.Mark{model.MarkProvisioned, model.MarkBootstrapComplete, model.MarkPreserved}
	return slices.DeleteFunc(all, func(mark model.Mark) bool {
		return !slices.ContainsFunc(groups, func(g types.SecurityGroup) bool { return fromEC2(g.Tags)[markPrefix+string(mark)] != "" })
	}), nil
}

// Mark tags the control plane's security group, or any other of the cluster's
// while that one does not exist.
func (c *Cloud) Mark(ctx context.Context, mark model.Mark) error {
	doing := "mark the cluster as " + string(mark)
	groups, err := c.markGroups(ctx)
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

func (s *search) learnUUID(ctx context.Context) error {
	if s.uuid != "" {
		return nil
	}
	groups, err := s.markGroups(ctx)
	if isDenied(err) && s.scope == quick { // the listing of the groups reports it
		return nil
	}
	for _, group := range groups {
		if uuid := fromEC2(group.Tags)[uuidMark]; uuid != "" {
			s.uuid, s.uuidGroups = uuid, append(s.uuidGroups, keys(kindGroup, text(group.GroupId))...)
		}
	}
	return err
}

// unmark keeps a group that stays for kept data from passing for a built cluster.
func (c *Cloud) unmark(ctx context.Context, kept []model.Kept) error {
	input := &ec2.DeleteTagsInput{}
	for _, item := range kept {
		if item.Kind == kindGroup {
			input.Resources = append(input.Resources, item.ID)
		}
	}
	if len(input.Resources) == 0 {
		return nil
	}
	for _, mark := range []model.Mark{model.MarkProvisioned, model.MarkBootstrapComplete, model.MarkPreserved} {
		input.Tags = append(input.Tags, types.Tag{Key: new(markPrefix + string(mark))})
	}
	return failure("remove the marks from the groups that stay", only(c.EC2.DeleteTags(ctx, input)))
}
