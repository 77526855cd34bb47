package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	account "provisioner/internal/aws"
	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
	"provisioner/internal/progress"
)

// ensureGroups makes the bootstrap machine's group and those of old assets. All
// must exist before any gets rules, since they name each other.
func (p *Platform) ensureGroups(ctx context.Context, vpc string) error {
	for _, ensure := range []func(context.Context, string, cluster.SecurityGroup) error{p.ensureGroup, p.ensureRules} {
		var steps []parallel.Step
		for _, group := range p.ownGroups() {
			steps = append(steps, func(ctx context.Context) error {
				return settle(ctx, "make the security group "+group.Name, func() error { return ensure(ctx, vpc, group) })
			})
		}
		if err := parallel.Run(ctx, steps...); err != nil {
			return err
		}
	}
	return nil
}

func (p *Platform) ensureGroup(ctx context.Context, vpc string, group cluster.SecurityGroup) error {
	tags, ownerTag := account.OwnedTags(p.job.Description, group.Name), account.ClusterTag(p.infraID())
	if !group.ClusterTagged {
		delete(tags, ownerTag)
		ownerTag = account.ProviderTag(p.infraID())
		tags[ownerTag] = account.Owned
	}
	found, err := p.findGroup(ctx, vpc, group.Name)
	if err != nil {
		return err
	}
	if found != nil {
		if ec2Tag(found.Tags, ownerTag) != account.Owned {
			return fmt.Errorf("%s has that name and is not this cluster's; if nothing uses it, delete it and run again", sdk.ToString(found.GroupId))
		}
		p.setGroupID(group.Name, found.GroupId)
		return nil
	}
	made, err := p.cloud().EC2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		VpcId: &vpc, GroupName: &group.Name, Description: new("OpenShift cluster " + p.infraID()),
		TagSpecifications: account.TagSpecs(tags, types.ResourceTypeSecurityGroup),
	})
	if err != nil {
		return err
	}
	p.setGroupID(group.Name, made.GroupId)
	progress.Resource(p.job.Log, "security-group", group.Name, progress.Created)
	return nil
}

// ensureRules only adds: other rules may be the running cluster's.
func (p *Platform) ensureRules(ctx context.Context, vpc string, group cluster.SecurityGroup) error {
	found, err := p.findGroup(ctx, vpc, group.Name)
	if err != nil || found == nil {
		return cmp.Or(err, errNotYet)
	}
	var missing []types.IpPermission
	for _, wanted := range expand(group.Rules) {
		if slices.ContainsFunc(found.IpPermissions, func(has types.IpPermission) bool { return p.grants(has, wanted.permission) }) {
			continue
		}
		rule := types.IpPermission{IpProtocol: &wanted.protocol}
		if hasPorts(wanted.protocol) {
			rule.FromPort, rule.ToPort = new(int32(wanted.from)), new(int32(wanted.to))
		}
		if wanted.group != "" {
			rule.UserIdGroupPairs = []types.UserIdGroupPair{{GroupId: new(p.groupID(wanted.group)), Description: &wanted.description}}
		} else {
			rule.IpRanges = []types.IpRange{{CidrIp: new(wanted.cidr.String()), Description: &wanted.description}}
		}
		missing = append(missing, rule)
	}
	if missing == nil {
		return nil
	}
	_, err = p.cloud().EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: found.GroupId, IpPermissions: missing})
	return err
}

func (p *Platform) grants(has types.IpPermission, wanted permission) bool {
	if sdk.ToString(has.IpProtocol) != wanted.protocol ||
		hasPorts(wanted.protocol) && (int(sdk.ToInt32(has.FromPort)) != wanted.from || int(sdk.ToInt32(has.ToPort)) != wanted.to) {
		return false
	}
	if wanted.group != "" {
		return slices.ContainsFunc(has.UserIdGroupPairs, func(pair types.UserIdGroupPair) bool {
			return sdk.ToString(pair.GroupId) == p.groupID(wanted.group)
		})
	}
	return slices.ContainsFunc(has.IpRanges, func(r types.IpRange) bool { return sdk.ToString(r.CidrIp) == wanted.cidr.String() })
}

func hasPorts(protocol string) bool { return slices.Contains([]string{"tcp", "udp", "icmp"}, protocol) }

func (p *Platform) findGroup(ctx context.Context, vpc, name string) (*types.SecurityGroup, error) {
	input := &ec2.DescribeSecurityGroupsInput{Filters: []types.Filter{account.Filter("vpc-id", vpc), account.Filter("group-name", name)}}
	groups, err := account.Collect(ctx, ec2.NewDescribeSecurityGroupsPaginator(p.cloud().EC2, input),
		func(page *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return page.SecurityGroups })
	if len(groups) == 0 {
		return nil, err
	}
	return &groups[0], err
}

func (p *Platform) groupID(name string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.groupIDs[name]
}

func (p *Platform) setGroupID(name string, id *string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.groupIDs[name] = sdk.ToString(id)
}

func ec2Tag(tags []types.Tag, key string) string {
	for _, tag := range tags {
		if sdk.ToString(tag.Key) == key {
			return sdk.ToString(tag.Value)
		}
	}
	return ""
}
