package aws

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/samber/lo"

	"provisioner/internal/cloud"
	"provisioner/internal/parallel"
)

const (
	balancersPerPage = 400
	tagsPerCall      = 20
)

// listBalancers asks the service itself, because the tag index lags behind it.
func (s *search) listBalancers(ctx context.Context) error {
	return parallel.Run(ctx,
		s.optional(kindBalancer, s.listNetworkBalancers),
		s.optional(kindTargetGroup, s.listTargetGroups),
		s.optional(kindClassicBalancer, s.listClassicBalancers))
}

// elbEntry is an entry of a listing of the region, which has no tags.
func elbEntry(kind string, id, name, vpc, host *string, facts any) found {
	return found{Item: resource(kind, text(id), text(name)), vpc: text(vpc), host: hostName(text(host)), facts: facts}
}

// judgeLikely reads the tags of only what has our name, what the index names and
// what shares a VPC with the cluster, since the service cannot filter by tag.
func (s *search) judgeLikely(ctx context.Context, all []found, read tagReader) ([]found, error) {
	s.locked(func() {
		s.balancerHosts = append(s.balancerHosts, distinct(all, func(f found) string { return f.host })...)
	})
	usedVPCs := s.usedVPCs()
	likely := lo.FilterMap(all, func(f found, _ int) (string, bool) {
		// A classic load balancer's ID is its name.
		names := func(r indexed) bool { return r.arn.String() == f.ID || r.arn.Resource == "loadbalancer/"+f.ID }
		return f.ID, slices.Contains(usedVPCs, f.vpc) || strings.HasPrefix(f.Name, s.infraID+"-") || slices.ContainsFunc(s.indexed, names)
	})
	tagsOf, err := tagsInBatches(ctx, likely, tagsPerCall, read)
	return lo.FilterMap(all, func(f found, _ int) (found, bool) {
		t, exists := tagsOf[f.ID]
		f.ownership = s.judge(t)
		return f, exists
	}), err
}

// ourBalancer returns the load balancer with that DNS name, if it is ours alone.
func (s *search) ourBalancer(host string) (found, bool) {
	return lo.Find(s.items, func(f found) bool { return host != "" && f.host == host && f.oursAlone() })
}

func (c *Cloud) balancerTags(ctx context.Context, arns []string, into map[string]tags) error {
	out, err := c.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	for _, d := range lo.FromPtr(out).TagDescriptions {
		into[text(d.ResourceArn)] = tagMap(d.Tags, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
	}
	return err
}

func (c *Cloud) describeBalancers(ctx context.Context, names ...string) ([]types.LoadBalancer, error) {
	input := &elb.DescribeLoadBalancersInput{Names: names}
	if len(names) == 0 {
		input.PageSize = new(int32(balancersPerPage))
	}
	all, err := Collect(ctx, elb.NewDescribeLoadBalancersPaginator(c.ELB, input), func(p *elb.DescribeLoadBalancersOutput) []types.LoadBalancer { return p.LoadBalancers })
	return all, unlessGone(err)
}

func (s *search) listNetworkBalancers(ctx context.Context) error {
	all, err := s.describeBalancers(ctx)
	if err != nil {
		return err
	}
	likely, err := s.judgeLikely(ctx, convert(all, func(b types.LoadBalancer) found {
		return elbEntry(kindBalancer, b.LoadBalancerArn, b.LoadBalancerName, b.VpcId, b.DNSName, b)
	}), s.balancerTags)
	for f, b := range withFacts[types.LoadBalancer](likely) {
		f.Before = append(keys(kindGroup, b.SecurityGroups...), keys(kindVPC, f.vpc)...)
		for _, zone := range b.AvailabilityZones {
			addresses := convert(zone.LoadBalancerAddresses, func(a types.LoadBalancerAddress) string { return text(a.AllocationId) })
			f.Before = slices.Concat(f.Before, keys(kindSubnet, text(zone.SubnetId)), keys(kindAddress, addresses...))
		}
		// Its interfaces linger for minutes, and the cluster does not remake these two.
		f.Early = slices.Contains(s.apiBalancers(), f.Name)
		f.untag = call(s.ELB.RemoveTags, &elb.RemoveTagsInput{ResourceArns: []string{f.ID}, TagKeys: f.sharedKeys})
		f.Remove = call(s.ELB.DeleteLoadBalancer, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &f.ID})
		s.add(f)
	}
	return err
}

func (c *Cloud) classicTags(ctx context.Context, names []string, into map[string]tags) error {
	out, err := c.ClassicELB.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: names})
	for _, d := range lo.FromPtr(out).TagDescriptions {
		into[text(d.LoadBalancerName)] = tagMap(d.Tags, func(t classictypes.Tag) (k, v *string) { return t.Key, t.Value })
	}
	return err
}

func (s *search) listClassicBalancers(ctx context.Context) error {
	pages := classic.NewDescribeLoadBalancersPaginator(s.ClassicELB, &classic.DescribeLoadBalancersInput{PageSize: new(int32(balancersPerPage))})
	all, err := Collect(ctx, pages, func(p *classic.DescribeLoadBalancersOutput) []found {
		return convert(p.LoadBalancerDescriptions, func(b classictypes.LoadBalancerDescription) found {
			return elbEntry(kindClassicBalancer, b.LoadBalancerName, b.LoadBalancerName, b.VPCId, b.DNSName, b)
		})
	})
	if err != nil {
		return err
	}
	likely, err := s.judgeLikely(ctx, all, s.classicTags)
	for f, b := range withFacts[classictypes.LoadBalancerDescription](likely) {
		f.Before = slices.Concat(keys(kindGroup, b.SecurityGroups...), keys(kindSubnet, b.Subnets...), keys(kindVPC, f.vpc))
		sharedTags := convert(f.sharedKeys, func(key string) classictypes.TagKeyOnly { return classictypes.TagKeyOnly{Key: &key} })
		f.untag = call(s.ClassicELB.RemoveTags, &classic.RemoveTagsInput{LoadBalancerNames: []string{f.ID}, Tags: sharedTags})
		f.Remove = call(s.ClassicELB.DeleteLoadBalancer, &classic.DeleteLoadBalancerInput{LoadBalancerName: &f.ID})
		s.add(f)
	}
	return err
}

func (c *Cloud) describeTargetGroups(ctx context.Context, balancer *string) ([]types.TargetGroup, error) {
	pages := elb.NewDescribeTargetGroupsPaginator(c.ELB, &elb.DescribeTargetGroupsInput{LoadBalancerArn: balancer, PageSize: new(int32(balancersPerPage))})
	all, err := Collect(ctx, pages, func(p *elb.DescribeTargetGroupsOutput) []types.TargetGroup { return p.TargetGroups })
	return all, unlessGone(err)
}

func (s *search) listTargetGroups(ctx context.Context) error {
	all, err := s.describeTargetGroups(ctx, nil)
	if err != nil {
		return err
	}
	likely, err := s.judgeLikely(ctx, convert(all, func(g types.TargetGroup) found {
		return elbEntry(kindTargetGroup, g.TargetGroupArn, g.TargetGroupName, g.VpcId, nil, g)
	}), s.balancerTags)
	for f, g := range withFacts[types.TargetGroup](likely) {
		f.For = fmt.Sprintf(":%d", sdk.ToInt32(g.Port))
		if len(g.LoadBalancerArns) > 0 { // each ends in loadbalancer/net/NAME/SERIAL
			f.For = path.Base(path.Dir(g.LoadBalancerArns[0])) + f.For
		}
		if f.whose == unclaimed {
			f = s.vpcPart(f)
		}
		f.After = keys(kindBalancer, g.LoadBalancerArns...)
		f.untag = call(s.ELB.RemoveTags, &elb.RemoveTagsInput{ResourceArns: []string{f.ID}, TagKeys: f.sharedKeys})
		f.Remove = call(s.ELB.DeleteTargetGroup, &elb.DeleteTargetGroupInput{TargetGroupArn: &f.ID})
		// A target group keeps no VPC alive, so someone else's is in nobody's way.
		if f.whose >= shared {
			s.add(f)
		}
	}
	return err
}

// registration is one target in one target group of an API load balancer.
type registration struct {
	balancer string
	group    types.TargetGroup
	target   types.TargetDescription
	health   types.TargetHealth
}

func (c *Cloud) registrations(ctx context.Context) ([]registration, error) {
	return readEach(ctx, c.owner().apiBalancers(), func(ctx context.Context, name string) ([]registration, error) {
		balancers, err := c.describeBalancers(ctx, name)
		if err != nil || len(balancers) == 0 {
			return nil, err
		}
		groups, err := c.describeTargetGroups(ctx, balancers[0].LoadBalancerArn)
		if err != nil {
			return nil, err
		}
		return readEach(ctx, groups, func(ctx context.Context, group types.TargetGroup) ([]registration, error) {
			out, err := c.ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
			return lo.FilterMap(lo.FromPtr(out).TargetHealthDescriptions, func(d types.TargetHealthDescription, _ int) (registration, bool) {
				return registration{name, group, lo.FromPtr(d.Target), lo.FromPtr(d.TargetHealth)}, d.Target != nil
			}), unlessGone(err)
		})
	})
}

// TargetHealth reports how the API load balancers see the machines.
func (c *Cloud) TargetHealth(ctx context.Context) ([]cloud.Target, error) {
	all, err := c.registrations(ctx)
	if err != nil {
		return nil, failure("read the load balancers' targets", err)
	}
	targets := convert(all, func(r registration) cloud.Target {
		return cloud.Target{
			LoadBalancer: r.balancer,
			Port:         int(cmp.Or(sdk.ToInt32(r.target.Port), sdk.ToInt32(r.group.Port))),
			Target:       text(r.target.Id),
			State:        string(r.health.State),
			Reason:       cmp.Or(text(r.health.Description), string(r.health.Reason)),
		}
	})
	slices.SortFunc(targets, func(a, b cloud.Target) int {
		return cmp.Or(cmp.Compare(a.LoadBalancer, b.LoadBalancer), a.Port-b.Port, cmp.Compare(a.Target, b.Target))
	})
	return targets, nil
}

// listBootstrapTargets counts a draining target as gone: it gets no new
// connections, and the API's watches would keep it for the whole delay.
func (s *search) listBootstrapTargets(ctx context.Context) error {
	instances := s.instances()
	if !slices.ContainsFunc(instances, s.isBootstrapInstance) {
		return nil
	}
	all, err := s.registrations(ctx)
	for _, r := range all {
		id := text(r.target.Id)
		is := func(i ec2types.Instance) bool {
			return id == text(i.InstanceId) || id == text(i.PrivateIpAddress) && text(i.VpcId) == text(r.group.VpcId)
		}
		i := slices.IndexFunc(instances, func(i ec2types.Instance) bool { return is(i) && s.isBootstrapInstance(i) })
		reused := slices.ContainsFunc(instances, func(i ec2types.Instance) bool { return is(i) && alive(i) && !s.isBootstrapInstance(i) })
		leaving := r.health.State == types.TargetHealthStateEnumDraining || r.health.State == types.TargetHealthStateEnumUnhealthyDraining ||
			r.health.Reason == types.TargetHealthReasonEnumNotRegistered
		if i < 0 || reused || leaving {
			continue
		}
		port := sdk.ToInt32(r.target.Port)
		item := resource(kindTarget, fmt.Sprintf("%s/%s:%d", *r.group.TargetGroupArn, id, port), fmt.Sprintf("%s in %s", id, text(r.group.TargetGroupName)))
		input := &elb.DeregisterTargetsInput{TargetGroupArn: r.group.TargetGroupArn, Targets: []types.TargetDescription{r.target}}
		item.Bootstrap, item.Remove = true, orGone(call(s.ELB.DeregisterTargets, input), "InvalidTarget")
		s.add(found{Item: item, ownership: s.judge(fromEC2(instances[i].Tags))})
	}
	return err
}
