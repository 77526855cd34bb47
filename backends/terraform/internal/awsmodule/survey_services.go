package awsmodule

import (
	"context"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/aws"
)

// Everything here is fetched by name, which is unique, and is adopted only if
// it bears the cluster's mark. Creating another's namesake then fails.

func (s surveyor) iam(ctx context.Context) error {
	owned := func(tags []iamtypes.Tag) bool {
		return slices.ContainsFunc(tags, func(t iamtypes.Tag) bool { return s.owns(t.Key, t.Value) })
	}
	for name := range s.Roles {
		reply, err := s.cloud.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
		if err != nil && !aws.IsNotFound(err) {
			return err
		}
		if err == nil && owned(reply.Role.Tags) {
			s.Note(keyed("aws_iam_role.machine", name), name)
			if err := s.rolePolicy(ctx, name); err != nil {
				return err
			}
		}
	}
	for name := range s.InstanceProfiles {
		reply, err := s.cloud.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
		if err != nil && !aws.IsNotFound(err) {
			return err
		}
		if err == nil && owned(reply.InstanceProfile.Tags) {
			s.Note(keyed("aws_iam_instance_profile.machine", name), name)
		}
	}
	return nil
}

// rolePolicy is sought because making it again would drop what others added to it.
func (s surveyor) rolePolicy(ctx context.Context, role string) error {
	policy := s.Roles[role].Policy
	_, err := s.cloud.IAM.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &policy})
	if err == nil {
		s.Note(keyed("aws_iam_role_policy.machine", role), role+":"+policy)
	} else if !aws.IsNotFound(err) {
		return err
	}
	return nil
}

func (s surveyor) ownsARN(ctx context.Context, arn *string) (bool, error) {
	reply, err := s.cloud.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: []string{sdk.ToString(arn)}})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(reply.TagDescriptions, func(d elbtypes.TagDescription) bool {
		return slices.ContainsFunc(d.Tags, func(t elbtypes.Tag) bool { return s.owns(t.Key, t.Value) })
	}), nil
}

func (s surveyor) targetGroups(ctx context.Context) error {
	for name := range s.TargetGroups {
		reply, err := s.cloud.ELB.DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{Names: []string{name}})
		owned := false
		if err == nil && len(reply.TargetGroups) > 0 {
			owned, err = s.ownsARN(ctx, reply.TargetGroups[0].TargetGroupArn)
		}
		if err != nil && !aws.IsNotFound(err) {
			return err
		}
		if owned {
			s.Note(keyed("aws_lb_target_group.api", name), sdk.ToString(reply.TargetGroups[0].TargetGroupArn))
		}
	}
	return nil
}

// loadBalancers returns the host names of those that exist.
func (s surveyor) loadBalancers(ctx context.Context) (map[string]string, error) {
	hosts := map[string]string{}
	for name := range s.LoadBalancers {
		reply, err := s.cloud.ELB.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
		owned := false
		if err == nil && len(reply.LoadBalancers) > 0 {
			owned, err = s.ownsARN(ctx, reply.LoadBalancers[0].LoadBalancerArn)
		}
		if owned {
			hosts[name] = sdk.ToString(reply.LoadBalancers[0].DNSName)
			err = s.loadBalancer(ctx, name, reply.LoadBalancers[0])
		}
		if err != nil && !aws.IsNotFound(err) {
			return nil, err
		}
	}
	return hosts, nil
}

func (s surveyor) loadBalancer(ctx context.Context, name string, lb elbtypes.LoadBalancer) error {
	object := survey.Object{ID: sdk.ToString(lb.LoadBalancerArn)}
	if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumProvisioning {
		object.Pending = string(lb.State.Code)
	} else if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumFailed {
		object.Fault = "AWS could not set it up. " + sdk.ToString(lb.State.Reason)
		object.Remove = remover(s.cloud.ELB.DeleteLoadBalancer, &elb.DeleteLoadBalancerInput{LoadBalancerArn: lb.LoadBalancerArn})
	}
	s.Claim(keyed("aws_lb.api", name), object)

	listeners, err := aws.Collect(ctx, elb.NewDescribeListenersPaginator(s.cloud.ELB, &elb.DescribeListenersInput{LoadBalancerArn: lb.LoadBalancerArn}),
		func(p *elb.DescribeListenersOutput) []elbtypes.Listener { return p.Listeners })
	for _, listener := range listeners {
		for key, group := range s.TargetGroups {
			if group.LoadBalancer == name && group.Port == int(sdk.ToInt32(listener.Port)) {
				s.Note(keyed("aws_lb_listener.api", key), sdk.ToString(listener.ListenerArn))
			}
		}
	}
	return err
}

func (s surveyor) dns(ctx context.Context, hosts map[string]string) (err error) {
	privateID := s.DNS.PrivateZoneID
	if s.DNS.PrivateZone != nil {
		if privateID, err = s.privateZone(ctx); err != nil {
			return err
		}
	}
	if err := s.records(ctx, s.cloud.PrivateRoute53, "aws_route53_record.private", privateID, s.DNS.PrivateRecords, hosts); err != nil {
		return err
	}
	return s.records(ctx, s.cloud.Route53, "aws_route53_record.public", s.DNS.PublicZoneID, s.DNS.PublicRecords, hosts)
}

func (s surveyor) privateZone(ctx context.Context) (string, error) {
	wanted := s.DNS.PrivateZone
	var twins []survey.Object
	// The list is sorted by name and begins at the one that is asked for.
	for query := (&route53.ListHostedZonesByNameInput{DNSName: &wanted.Domain}); query != nil; {
		page, err := s.cloud.Route53.ListHostedZonesByName(ctx, query)
		if err != nil {
			return "", err
		}
		twins = append(twins, survey.Select(page.HostedZones, func(z dnstypes.HostedZone) (survey.Object, bool) {
			const ownRecords = 2 // SOA and NS; a zone with more cannot be deleted
			id := strings.TrimPrefix(sdk.ToString(z.Id), "/hostedzone/")
			return survey.Object{
				ID:       id,
				Complete: func(ctx context.Context) error { return s.tagZone(ctx, id) },
				Used:     sdk.ToInt64(z.ResourceRecordSetCount) > ownRecords,
				Remove:   remover(s.cloud.Route53.DeleteHostedZone, &route53.DeleteHostedZoneInput{Id: z.Id}),
			}, sameHost(sdk.ToString(z.Name), wanted.Domain) && z.Config != nil && sdk.ToString(z.Config.Comment) == wanted.Comment
		})...)
		if query = nil; page.IsTruncated && sameHost(sdk.ToString(page.NextDNSName), wanted.Domain) {
			query = &route53.ListHostedZonesByNameInput{DNSName: page.NextDNSName, HostedZoneId: page.NextHostedZoneId}
		}
	}
	return s.Claim("aws_route53_zone.private[0]", twins...), nil
}

// tagZone adds the tags that a zone lacks if its maker was stopped in between.
func (s surveyor) tagZone(ctx context.Context, id string) error {
	const kind, tagsPerCall = dnstypes.TagResourceTypeHostedzone, 10
	reply, err := s.cloud.Route53.ListTagsForResource(ctx, &route53.ListTagsForResourceInput{ResourceType: kind, ResourceId: &id})
	if err != nil {
		return err
	}
	missing := maps.Clone(s.Tags)
	missing["Name"] = s.DNS.PrivateZone.Name
	for _, tag := range reply.ResourceTagSet.Tags {
		delete(missing, sdk.ToString(tag.Key))
	}
	for tags := range slices.Chunk(aws.Route53Tags(missing), tagsPerCall) {
		input := &route53.ChangeTagsForResourceInput{ResourceType: kind, ResourceId: &id, AddTags: tags}
		if _, err := s.cloud.Route53.ChangeTagsForResource(ctx, input); err != nil {
			return err
		}
	}
	return nil
}

// records takes a record as ours only if it points at our load balancer.
func (s surveyor) records(ctx context.Context, client *route53.Client, block state.Address, zoneID string, wanted, hosts map[string]string) error {
	kind := dnstypes.RRTypeA
	if s.DNS.UseCNAME {
		kind = dnstypes.RRTypeCname
	}
	for name, balancer := range wanted {
		if zoneID == "" || hosts[balancer] == "" {
			continue
		}
		reply, err := client.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{
			HostedZoneId: &zoneID, StartRecordName: &name, StartRecordType: kind, MaxItems: new(int32(1)),
		})
		if aws.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		for _, record := range reply.ResourceRecordSets {
			if sameHost(sdk.ToString(record.Name), name) && record.Type == kind && sameHost(target(record), hosts[balancer]) {
				s.Note(block.Key(name), zoneID+"_"+name+"_"+string(kind))
			}
		}
	}
	return nil
}

func target(record dnstypes.ResourceRecordSet) string {
	switch {
	case record.AliasTarget != nil:
		return strings.TrimPrefix(sdk.ToString(record.AliasTarget.DNSName), "dualstack.")
	case len(record.ResourceRecords) == 1:
		return sdk.ToString(record.ResourceRecords[0].Value)
	}
	return ""
}

func sameHost(a, b string) bool {
	return strings.EqualFold(strings.TrimSuffix(a, "."), strings.TrimSuffix(b, "."))
}
