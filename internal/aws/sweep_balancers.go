package aws

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"provisioner/internal/parallel"
)

const (
	balancersPerPage = 400
	tagsPerCall      = 20
)

// listBalancers asks the service itself, because the tag index lags behind it.
// It cannot filter by tag, so tags are read only for what the index names and
// what shares a VPC with the cluster.
func (s *search) listBalancers(ctx context.Context) error {
	usedVPCs := s.usedVPCs()
	candidate := func(name, vpc *string, arnSuffix string) bool {
		return usedVPCs[text(vpc)] || strings.HasPrefix(text(name), s.infraID+"-") ||
			slices.ContainsFunc(s.indexed, func(r indexed) bool { return strings.HasSuffix(r.arn.String(), arnSuffix) })
	}
	return parallel.Run(ctx,
		s.optional(kindBalancer, func(ctx context.Context) error { return s.listNetworkBalancers(ctx, candidate) }),
		s.optional(kindTargetGroup, func(ctx context.Context) error { return s.listTargetGroups(ctx, candidate) }),
		s.optional(kindClassicBalancer, func(ctx context.Context) error { return s.listClassicBalancers(ctx, candidate) }))
}

type candidateTest func(name, vpc *string, arnSuffix string) bool

func (c *Cloud) describeBalancers(ctx context.Context, names ...string) ([]types.LoadBalancer, error) {
	input := &elb.DescribeLoadBalancersInput{Names: names}
	if len(names) == 0 {
		input.PageSize = new(int32(balancersPerPage))
	}
	all, err := Collect(ctx, elb.NewDescribeLoadBalancersPaginator(c.ELB, input), func(p *elb.DescribeLoadBalancersOutput) []types.LoadBalancer { return p.LoadBalancers })
	return all, unlessGone(err)
}

// tagsInBatches leaves out what has vanished, which fails the batch it is in.
func tagsInBatches(ids []string, size int, read func(batch []string, into map[string]tags) error) (map[string]tags, error) {
	all := map[string]tags{}
	for batch := range slices.Chunk(ids, size) {
		err := read(batch, all)
		if IsNotFound(err) {
			err = nil
			for i := 0; err == nil && i < len(batch); i++ {
				err = unlessGone(read(batch[i:i+1], all))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (c *Cloud) balancerTags(ctx context.Context, arns []string) (map[string]tags, error) {
	return tagsInBatches(arns, tagsPerCall, func(batch []string, into map[string]tags) error {
		out, err := c.ELB.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return err
		}
		for _, d := range out.TagDescriptions {
			into[text(d.ResourceArn)] = tagMap(d.Tags, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
		}
		return nil
	})
}

func (s *search) elbResource(kind string, arn, name *string, t tags) found {
	return found{Item: resource(kind, *arn, text(name)), claim: s.judge(t), untag: func(ctx context.Context, keys []string) error {
		return only(s.ELB.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{*arn}, TagKeys: keys}))
	}}
}

func (s *search) noteBalancers(dnsNames []string) {
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, name := range dnsNames {
		s.regionBalancers[hostName(name)] = true
	}
}

func (s *search) addBalancer(f found, dnsName *string) {
	if f.claim.standing == ours && f.claim.otherOwner == "" {
		s.lock.Lock()
		s.balancerNames[hostName(text(dnsName))] = f.Key()
		s.lock.Unlock()
	}
	s.add(f)
}

func (s *search) listNetworkBalancers(ctx context.Context, candidate candidateTest) error {
	all, err := s.describeBalancers(ctx)
	if err != nil {
		return err
	}
	s.noteBalancers(convert(all, func(b types.LoadBalancer) string { return text(b.DNSName) }))
	all = slices.DeleteFunc(all, func(b types.LoadBalancer) bool { return !candidate(b.LoadBalancerName, b.VpcId, *b.LoadBalancerArn) })
	tagsOf, err := s.balancerTags(ctx, convert(all, func(b types.LoadBalancer) string { return *b.LoadBalancerArn }))
	if err != nil {
		return err
	}
	for _, b := range all {
		t, exists := tagsOf[*b.LoadBalancerArn]
		if !exists {
			continue
		}
		f := s.elbResource(kindBalancer, b.LoadBalancerArn, b.LoadBalancerName, t).with(b)
		f.Before = append(keys(kindGroup, b.SecurityGroups...), keys(kindVPC, text(b.VpcId))...)
		for _, zone := range b.AvailabilityZones {
			addresses := convert(zone.LoadBalancerAddresses, func(a types.LoadBalancerAddress) string { return text(a.AllocationId) })
			f.Before = slices.Concat(f.Before, keys(kindSubnet, text(zone.SubnetId)), keys(kindAddress, addresses...))
		}
		// Its interfaces linger for minutes, and the cluster does not remake these two.
		f.Early = slices.Contains(s.apiBalancers(), f.Name)
		f.Remove = func(ctx context.Context) error {
			return only(s.ELB.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: b.LoadBalancerArn}))
		}
		s.addBalancer(f, b.DNSName)
	}
	return nil
}

func (c *Cloud) describeTargetGroups(ctx context.Context, balancer *string) ([]types.TargetGroup, error) {
	pages := elb.NewDescribeTargetGroupsPaginator(c.ELB, &elb.DescribeTargetGroupsInput{LoadBalancerArn: balancer, PageSize: new(int32(balancersPerPage))})
	all, err := Collect(ctx, pages, func(p *elb.DescribeTargetGroupsOutput) []types.TargetGroup { return p.TargetGroups })
	return all, unlessGone(err)
}

func (s *search) listTargetGroups(ctx context.Context, candidate candidateTest) error {
	all, err := s.describeTargetGroups(ctx, nil)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(g types.TargetGroup) bool { return !candidate(g.TargetGroupName, g.VpcId, *g.TargetGroupArn) })
	tagsOf, err := s.balancerTags(ctx, convert(all, func(g types.TargetGroup) string { return *g.TargetGroupArn }))
	if err != nil {
		return err
	}
	for _, g := range all {
		t, exists := tagsOf[*g.TargetGroupArn]
		if !exists {
			continue
		}
		// A target group keeps no VPC alive, so someone else's is in nobody's way.
		f := s.elbResource(kindTargetGroup, g.TargetGroupArn, g.TargetGroupName, t).with(g)
		f.For = fmt.Sprintf(":%d", sdk.ToInt32(g.Port))
		if len(g.LoadBalancerArns) > 0 { // each ends in loadbalancer/net/NAME/SERIAL
			f.For = path.Base(path.Dir(g.LoadBalancerArns[0])) + f.For
		}
		if f.claim.standing == unclaimed {
			f = s.vpcPart(f, g.VpcId)
		}
		f.After = keys(kindBalancer, g.LoadBalancerArns...)
		f.Remove = func(ctx context.Context) error {
			return only(s.ELB.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: g.TargetGroupArn}))
		}
		if f.claim.standing >= shared {
			s.add(f)
		}
	}
	return nil
}

func (s *search) listClassicBalancers(ctx context.Context, candidate candidateTest) error {
	type balancer = classictypes.LoadBalancerDescription
	pages := classic.NewDescribeLoadBalancersPaginator(s.ClassicELB, &classic.DescribeLoadBalancersInput{PageSize: new(int32(balancersPerPage))})
	all, err := Collect(ctx, pages, func(p *classic.DescribeLoadBalancersOutput) []balancer { return p.LoadBalancerDescriptions })
	if err != nil {
		return err
	}
	s.noteBalancers(convert(all, func(b balancer) string { return text(b.DNSName) }))
	all = slices.DeleteFunc(all, func(b balancer) bool {
		return !candidate(b.LoadBalancerName, b.VPCId, ":loadbalancer/"+*b.LoadBalancerName)
	})
	names := convert(all, func(b balancer) string { return *b.LoadBalancerName })
	tagsOf, err := tagsInBatches(names, tagsPerCall, func(batch []string, into map[string]tags) error {
		out, err := s.ClassicELB.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: batch})
		if err != nil {
			return err
		}
		for _, d := range out.TagDescriptions {
			into[text(d.LoadBalancerName)] = tagMap(d.Tags, func(t classictypes.Tag) (k, v *string) { return t.Key, t.Value })
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, b := range all {
		name := *b.LoadBalancerName
		t, exists := tagsOf[name]
		if !exists {
			continue
		}
		f := found{Item: resource(kindClassicBalancer, name, name), claim: s.judge(t), untag: func(ctx context.Context, keys []string) error {
			list := convert(keys, func(key string) classictypes.TagKeyOnly { return classictypes.TagKeyOnly{Key: &key} })
			return only(s.ClassicELB.RemoveTags(ctx, &classic.RemoveTagsInput{LoadBalancerNames: []string{name}, Tags: list}))
		}}
		f.Before = slices.Concat(keys(kindGroup, b.SecurityGroups...), keys(kindSubnet, b.Subnets...), keys(kindVPC, text(b.VPCId)))
		f.Remove = func(ctx context.Context) error {
			return only(s.ClassicELB.DeleteLoadBalancer(ctx, &classic.DeleteLoadBalancerInput{LoadBalancerName: &name}))
		}
		s.addBalancer(f, b.DNSName)
	}
	return nil
}
