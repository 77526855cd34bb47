package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/parallel"
)

// installerSSHRule describes the rule that openshift-install puts on the
// control-plane group, where provisioner uses a group of its own.
const installerSSHRule = "Bootstrap SSH Access"

// reference is a rule in one group that names another, and so keeps it alive.
type reference struct {
	holder string
	egress bool
	rule   types.IpPermission
}

func referencesOf(group types.SecurityGroup) map[string][]reference {
	references := map[string][]reference{}
	for egress, rules := range map[bool][]types.IpPermission{false: group.IpPermissions, true: group.IpPermissionsEgress} {
		for _, rule := range rules {
			for _, pair := range rule.UserIdGroupPairs {
				if named := text(pair.GroupId); named != text(group.GroupId) {
					one := portsOf(rule)
					one.UserIdGroupPairs = []types.UserIdGroupPair{{GroupId: pair.GroupId}}
					references[named] = append(references[named], reference{text(group.GroupId), egress, one})
				}
			}
		}
	}
	return references
}

func portsOf(rule types.IpPermission) types.IpPermission {
	return types.IpPermission{IpProtocol: rule.IpProtocol, FromPort: rule.FromPort, ToPort: rule.ToPort}
}

func (o owner) isBootstrapGroup(g types.SecurityGroup) bool {
	return o.isBootstrapName(fromEC2(g.Tags)[nameTag]) || o.isBootstrapName(text(g.GroupName))
}

// listGroups breaks circles among groups by revoking, before a group goes, just
// the rules that name it, and only in groups that are the cluster's.
func (s *search) listGroups() {
	incoming := map[string][]reference{}
	for _, group := range s.ec2.groups.all() {
		f := s.vpcPart(s.ec2Resource(kindGroup, group.GroupId, group.Tags).with(group), group.VpcId)
		if f.Name == "" {
			f.Name = text(group.GroupName)
		}
		f.Bootstrap, f.ByCluster = s.isBootstrapGroup(group), strings.HasPrefix(text(group.GroupName), "k8s-elb-")
		// The default group cannot be deleted, and goes with its VPC.
		goesWithVPC := text(group.GroupName) == "default" && slices.Contains(s.ownedVPCs(), text(group.VpcId))
		for named, references := range referencesOf(group) {
			if goesWithVPC || f.claim.standing == ours && f.claim.otherOwner == "" {
				incoming[named] = append(incoming[named], references...)
			} else {
				f.Before = append(f.Before, keys(kindGroup, named)...)
				f.Obstacle = "it does not belong to this cluster, and has a rule that names one of the cluster's groups; remove that rule"
			}
		}
		if goesWithVPC {
			continue
		}
		f.Remove = func(ctx context.Context) error {
			if err := s.revokeAll(ctx, incoming[*group.GroupId]); err != nil {
				return err
			}
			return only(s.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: group.GroupId}))
		}
		s.add(f)
		if s.scope == bootstrapSet && f.claim.standing == ours && !f.Bootstrap {
			s.listInstallerSSHRule(group, f.claim)
		}
	}
}

// revokeAll makes one call for each holder. A batch fails whole if one of its
// rules is gone, and then the rules are revoked one by one.
func (s *search) revokeAll(ctx context.Context, references []reference) error {
	type side struct {
		holder string
		egress bool
	}
	batches := map[side][]types.IpPermission{}
	for _, r := range references {
		batches[side{r.holder, r.egress}] = append(batches[side{r.holder, r.egress}], r.rule)
	}
	for side, rules := range batches {
		err := s.revoke(ctx, side.holder, side.egress, rules...)
		if ErrorCode(err) == "InvalidPermission.NotFound" && len(rules) > 1 {
			err = parallel.Each(ctx, parallelReads, rules, func(ctx context.Context, rule types.IpPermission) error {
				return unlessGone(s.revoke(ctx, side.holder, side.egress, rule))
			})
		}
		if unlessGone(err) != nil {
			return err
		}
	}
	return nil
}

func (s *search) revoke(ctx context.Context, group string, egress bool, rules ...types.IpPermission) error {
	if egress {
		return only(s.EC2.RevokeSecurityGroupEgress(ctx, &ec2.RevokeSecurityGroupEgressInput{GroupId: &group, IpPermissions: rules}))
	}
	return only(s.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &group, IpPermissions: rules}))
}

func (s *search) listInstallerSSHRule(group types.SecurityGroup, c claim) {
	const sshPort = 22
	for _, rule := range group.IpPermissions {
		ssh := portsOf(rule)
		ssh.IpRanges = slices.DeleteFunc(slices.Clone(rule.IpRanges), func(r types.IpRange) bool { return text(r.Description) != installerSSHRule })
		ssh.Ipv6Ranges = slices.DeleteFunc(slices.Clone(rule.Ipv6Ranges), func(r types.Ipv6Range) bool { return text(r.Description) != installerSSHRule })
		if sdk.ToInt32(rule.FromPort) != sshPort || len(ssh.IpRanges)+len(ssh.Ipv6Ranges) == 0 {
			continue
		}
		item := resource(kindRule, *group.GroupId+"/22", installerSSHRule)
		item.Bootstrap = true
		item.Remove = func(ctx context.Context) error { return s.revoke(ctx, *group.GroupId, false, ssh) }
		s.add(found{Item: item, claim: c})
	}
}
