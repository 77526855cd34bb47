package aws

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"provisioner/internal/model"
)

const (
	markPrefix = "provisioner/"
	// uuidMark lets a destroy that knows only the ID find what has only the UUID.
	uuidMark = markPrefix + "cluster-uuid"
)

var allMarks = []model.Mark{model.MarkProvisioned, model.MarkBootstrapComplete, model.MarkPreserved}

// markGroups returns the cluster's security groups that outlast bootstrap.
// Unlike a VPC, every cluster has some, and they outlive its machines.
func (c *Cloud) markGroups(ctx context.Context) ([]types.SecurityGroup, error) {
	o := c.owner()
	groups, err := ec2Groups.describe(ctx, c.EC2, Filter("tag-key", o.keys()...))
	return slices.DeleteFunc(groups, func(g types.SecurityGroup) bool { return !o.owns(fromEC2(g.Tags)) || o.isBootstrapGroup(g) }), err
}

// Marks returns the marks that are stored in the cloud.
func (c *Cloud) Marks(ctx context.Context) ([]model.Mark, error) {
	groups, err := c.markGroups(ctx)
	if err != nil {
		return nil, failure("read the cluster's marks", err)
	}
	return lo.Filter(allMarks, func(mark model.Mark, _ int) bool {
		return slices.ContainsFunc(groups, func(g types.SecurityGroup) bool { return fromEC2(g.Tags)[markPrefix+string(mark)] != "" })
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
	ids := lo.FilterMap(groups, func(g types.SecurityGroup, _ int) (string, bool) {
		name := fromEC2(g.Tags)[nameTag]
		return text(g.GroupId), name == c.id.InfraID+"-controlplane" || name == c.id.InfraID+"-master-sg"
	})
	if len(ids) == 0 {
		ids = []string{text(groups[0].GroupId)}
	}
	marks := tags{markPrefix + string(mark): "true"}
	if c.id.ClusterID != "" {
		marks[uuidMark] = c.id.ClusterID
	}
	return failure(doing, onceVisible(ctx, c.tagEC2(marks, ids...)))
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
	groups := lo.FilterMap(kept, func(item model.Kept, _ int) (string, bool) { return item.ID, item.Kind == kindGroup })
	if len(groups) == 0 {
		return nil
	}
	marks := convert(allMarks, func(mark model.Mark) types.Tag { return types.Tag{Key: new(markPrefix + string(mark))} })
	return failure("remove the marks from the groups that stay", c.untagEC2(marks, groups...)(ctx))
}
