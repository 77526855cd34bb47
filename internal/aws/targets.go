package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"provisioner/internal/cloud"
	"provisioner/internal/parallel"
)

// registration is one target in one target group of an API load balancer.
type registration struct {
	balancer string
	group    types.TargetGroup
	target   types.TargetDescription
	health   types.TargetHealth
}

func (c *Cloud) registrations(ctx context.Context) ([]registration, error) {
	var mu sync.Mutex
	var all []registration
	err := parallel.Each(ctx, parallelReads, c.owner().apiBalancers(), func(ctx context.Context, name string) error {
		balancers, err := c.describeBalancers(ctx, name)
		if err != nil || len(balancers) == 0 {
			return err
		}
		groups, err := c.describeTargetGroups(ctx, balancers[0].LoadBalancerArn)
		if err != nil {
			return err
		}
		return parallel.Each(ctx, parallelReads, groups, func(ctx context.Context, group types.TargetGroup) error {
			out, err := c.ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
			if err != nil {
				return unlessGone(err)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, d := range out.TargetHealthDescriptions {
				if d.Target != nil {
					all = append(all, registration{name, group, *d.Target, *cmp.Or(d.TargetHealth, &types.TargetHealth{})})
				}
			}
			return nil
		})
	})
	return all, err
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
	instances := s.ec2.instances.all()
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
		item.Bootstrap = true
		item.Remove = func(ctx context.Context) error {
			_, err := s.ELB.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: r.group.TargetGroupArn, Targets: []types.TargetDescription{r.target}})
			if ErrorCode(err) == "InvalidTarget" { // no longer registered
				return nil
			}
			return err
		}
		s.add(found{Item: item, claim: s.judge(fromEC2(instances[i].Tags))})
	}
	return err
}
