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

func (s surveyor) iam(ctx context.Context) error {
	for name := range s.InstanceProfiles {
		for _, profile := range named[iamtypes.InstanceProfile](s, name) {
			s.Note(keyed("aws_iam_instance_profile.machine", name), profile.ID)
		}
	}
	for name := range s.Roles {
		for _, role := range named[iamtypes.Role](s, name) {
			s.Note(keyed("aws_iam_role.machine", name), role.ID)
			if err := s.rolePolicy(ctx, name); err != nil {
				return err
			}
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

func (s surveyor) loadBalancers(ctx context.Context) error {
	for name := range s.TargetGroups {
		for _, group := range named[elbtypes.TargetGroup](s, name) {
			s.Note(keyed("aws_lb_target_group.api", name), group.ID)
		}
	}
	for name := range s.LoadBalancers {
		for _, balancer := range named[elbtypes.LoadBalancer](s, name) {
			if err := s.loadBalancer(ctx, name, balancer); err != nil && !aws.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

func (s surveyor) loadBalancer(ctx context.Context, name string, own aws.Own[elbtypes.LoadBalancer]) error {
	lb, object := own.Facts, survey.Object{ID: own.ID}
	if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumProvisioning {
		object.Pending = string(lb.State.Code)
	} else if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumFailed {
		object.Fault = "AWS could not set it up. " + sdk.ToString(lb.State.Reason)
		object.Remove = own.Remove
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

func (s surveyor) dns() {
	privateID := s.DNS.PrivateZoneID
	if wanted := s.DNS.PrivateZone; wanted != nil {
		privateID = s.Claim("aws_route53_zone.private[0]", survey.Select(named[aws.Zone](s, wanted.Domain), func(z aws.Own[aws.Zone]) (survey.Object, bool) {
			const ownRecords = 2 // SOA and NS; a zone with more cannot be deleted
			complete := func(ctx context.Context) error { return s.tagZone(ctx, z.ID) }
			return survey.Object{ID: z.ID, Used: z.Facts.Records > ownRecords, Remove: z.Remove, Complete: complete}, true
		})...)
	}
	s.records("aws_route53_record.private", privateID, s.DNS.PrivateRecords)
	s.records("aws_route53_record.public", s.DNS.PublicZoneID, s.DNS.PublicRecords)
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

// records adopts a record only if it points at its load balancer.
func (s surveyor) records(block state.Address, zoneID string, wanted map[string]string) {
	kind := string(dnstypes.RRTypeA)
	if s.DNS.UseCNAME {
		kind = string(dnstypes.RRTypeCname)
	}
	for name, balancer := range wanted {
		for _, lb := range named[elbtypes.LoadBalancer](s, balancer) {
			want := aws.Record{ZoneID: zoneID, Type: kind, Target: strings.ToLower(sdk.ToString(lb.Facts.DNSName))}
			if slices.ContainsFunc(named[aws.Record](s, name), func(r aws.Own[aws.Record]) bool { return r.Facts == want }) {
				s.Note(block.Key(name), zoneID+"_"+name+"_"+kind)
			}
		}
	}
}
