package cluster

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// describeProfiles lists the profiles that machines use, and the workers' even
// if there are none yet.
func (b *builder) describeProfiles() {
	names := lo.Map(b.AWS.instances(), func(i *Instance, _ int) string { return i.Profile })
	for _, name := range lo.Uniq(lo.Compact(slices.Insert(names, len(b.AWS.ControlPlane), b.poolProfile(worker)))) {
		b.AWS.Profiles = append(b.AWS.Profiles, b.profile(name))
	}
}

func (b *builder) poolProfile(role string) string {
	return cmp.Or(b.pool(role).Platform.AWS.IAMProfile, b.name(role, "profile"))
}

func (b *builder) profile(name string) Profile {
	role, ours := lo.Find([]string{master, worker}, func(role string) bool { return name == b.name(role, "profile") })
	if !ours {
		return Profile{Name: name, Existing: true}
	}
	if existing := b.pool(role).Platform.AWS.IAMRole; existing != "" {
		return Profile{Name: name, Role: existing, ExistingRole: true}
	}
	return Profile{
		Name: name, Role: b.name(role, "role"), Policy: b.name(role, "policy"),
		TrustedService: partitionOf(b.Region).ec2Service, Actions: nodeActions(role),
	}
}

// nodeActions is what the kubelet and the cloud controller do with a machine's role.
func nodeActions(role string) []string {
	if role == worker {
		return actions("ec2", "DescribeInstances", "DescribeRegions")
	}
	return slices.Concat(
		actions("ec2",
			"AttachVolume", "AuthorizeSecurityGroupIngress", "CreateSecurityGroup", "CreateTags", "CreateVolume",
			"DeleteSecurityGroup", "DeleteVolume", "Describe*", "DetachVolume", "ModifyInstanceAttribute",
			"ModifyVolume", "RevokeSecurityGroupIngress"),
		actions("elasticloadbalancing",
			"AddTags", "ApplySecurityGroupsToLoadBalancer", "AttachLoadBalancerToSubnets", "ConfigureHealthCheck",
			"CreateListener", "CreateLoadBalancer", "CreateLoadBalancerListeners", "CreateLoadBalancerPolicy",
			"CreateTargetGroup", "DeleteListener", "DeleteLoadBalancer", "DeleteLoadBalancerListeners",
			"DeleteTargetGroup", "DeregisterInstancesFromLoadBalancer", "DeregisterTargets", "Describe*",
			"DetachLoadBalancerFromSubnets", "ModifyListener", "ModifyLoadBalancerAttributes", "ModifyTargetGroup",
			"ModifyTargetGroupAttributes", "RegisterInstancesWithLoadBalancer", "RegisterTargets",
			"SetLoadBalancerPoliciesForBackendServer", "SetLoadBalancerPoliciesOfListener", "SetSecurityGroups"),
		actions("kms", "DescribeKey"),
	)
}

func actions(service string, names ...string) []string {
	return lo.Map(names, func(name string, _ int) string { return service + ":" + name })
}
