package cluster

import (
	"cmp"
	"slices"
)

// describeProfiles lists the profiles that machines use, and the workers' even
// if there are none yet.
func (b *builder) describeProfiles() {
	for _, instance := range b.AWS.ControlPlane {
		b.addProfile(instance.Profile)
	}
	b.addProfile(b.poolProfile(worker))
	for _, set := range b.AWS.Workers {
		b.addProfile(set.Profile)
	}
}

func (b *builder) poolProfile(role string) string {
	return cmp.Or(b.pool(role).Platform.AWS.IAMProfile, b.name(role, "profile"))
}

func (b *builder) addProfile(name string) {
	if name == "" || slices.ContainsFunc(b.AWS.Profiles, func(p Profile) bool { return p.Name == name }) {
		return
	}
	profile := Profile{Name: name, Existing: true}
	for _, role := range []string{master, worker} {
		switch existingRole := b.pool(role).Platform.AWS.IAMRole; {
		case name != b.name(role, "profile"):
		case existingRole != "":
			profile = Profile{Name: name, Role: existingRole, ExistingRole: true}
		default:
			profile = Profile{
				Name: name, Role: b.name(role, "role"), Policy: b.name(role, "policy"),
				TrustedService: partitionOf(b.Region).ec2Service, Actions: nodeActions(role),
			}
		}
	}
	b.AWS.Profiles = append(b.AWS.Profiles, profile)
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
	for i, name := range names {
		names[i] = service + ":" + name
	}
	return names
}
