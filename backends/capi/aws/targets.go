package aws

import (
	"cmp"
	"context"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"provisioner/backends/capi"
	account "provisioner/internal/aws"
	"provisioner/internal/kube"
)

// ensureTargets registers each machine with every listener. The provider takes
// a machine that is in one of a load balancer's groups to be in all of them.
func (p *Platform) ensureTargets(ctx context.Context, name string, machines []*capi.Object) error {
	return settle(ctx, "register the machines with "+name, func() error {
		balancer, err := p.findBalancer(ctx, name)
		if err != nil {
			return err
		}
		input := &elb.DescribeTargetGroupsInput{LoadBalancerArn: balancer.LoadBalancerArn}
		groups, err := account.Collect(ctx, elb.NewDescribeTargetGroupsPaginator(p.cloud().ELB, input),
			func(page *elb.DescribeTargetGroupsOutput) []types.TargetGroup { return page.TargetGroups })
		if err != nil {
			return err
		}
		for _, group := range groups {
			if err := p.register(ctx, group, machines); err != nil {
				return err
			}
		}
		return p.ensureCrossZone(ctx, balancer.LoadBalancerArn)
	})
}

// ensureCrossZone does what the provider does only in a later pass than the one
// that makes the load balancer, and is about to be paused out of.
func (p *Platform) ensureCrossZone(ctx context.Context, balancer *string) error {
	wanted := types.LoadBalancerAttribute{Key: new("load_balancing.cross_zone.enabled"), Value: new("true")}
	found, err := p.cloud().ELB.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: balancer})
	if err != nil || slices.ContainsFunc(found.Attributes, func(a types.LoadBalancerAttribute) bool {
		return sdk.ToString(a.Key) == *wanted.Key && sdk.ToString(a.Value) == *wanted.Value
	}) {
		return err
	}
	_, err = p.cloud().ELB.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{
		LoadBalancerArn: balancer, Attributes: []types.LoadBalancerAttribute{wanted},
	})
	return err
}

func (p *Platform) register(ctx context.Context, group types.TargetGroup, machines []*capi.Object) error {
	health, err := p.cloud().ELB.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
	if err != nil {
		return err
	}
	var missing []types.TargetDescription
	for _, machine := range machines {
		id := kube.String(machine.Object, "spec", "instanceID")
		if !slices.ContainsFunc(health.TargetHealthDescriptions, func(d types.TargetHealthDescription) bool { return sdk.ToString(d.Target.Id) == id }) {
			missing = append(missing, types.TargetDescription{Id: &id, Port: group.Port})
		}
	}
	if missing != nil {
		_, err = p.cloud().ELB.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: missing})
	}
	return err
}

func (p *Platform) findBalancer(ctx context.Context, name string) (types.LoadBalancer, error) {
	found, err := p.cloud().ELB.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{Names: []string{name}})
	if err != nil || len(found.LoadBalancers) == 0 {
		return types.LoadBalancer{}, cmp.Or(err, errNotYet)
	}
	return found.LoadBalancers[0], nil
}
