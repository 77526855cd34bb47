package aws

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	account "provisioner/internal/aws"
	"provisioner/internal/progress"
	"provisioner/internal/workdir"
)

const strayRecordVersion = 1

// stray is something that the provider made and lost sight of, because it was
// cut off between two calls or a reply was lost. It carries the provider's own
// tag for this cluster, and nothing uses it: AWS would refuse to delete it if not.
type stray struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Found is the cloud's description of it.
	Found  any `json:"found"`
	remove func(context.Context) error
}

// strayFinder lists one kind. vpc is the cluster's, or "" if that is not known.
type strayFinder func(ctx context.Context, vpc string) ([]stray, error)

func (p *Platform) removeStrays(ctx context.Context, vpc string, finders ...strayFinder) error {
	found := make([][]stray, len(finders))
	var steps []step
	for i, find := range finders {
		steps = append(steps, func(ctx context.Context) (err error) {
			found[i], err = find(ctx, vpc)
			return err
		})
	}
	if err := together(ctx, steps...); err != nil {
		return fmt.Errorf("look for what an interrupted run left: %w", err)
	}
	strays := slices.Concat(found...)
	if len(strays) == 0 {
		return nil
	}
	record := filepath.Join(p.job.DataDir, "strays", time.Now().UTC().Format("20060102T150405.000000")+".json")
	if err := workdir.WriteJSON(record, map[string]any{"version": strayRecordVersion, "strays": strays}); err != nil {
		return err
	}
	p.job.Log.Info("removing what the provider made and lost sight of, as recorded in " + record)
	for _, s := range strays {
		switch err := s.remove(ctx); {
		case slices.Contains([]string{"DependencyViolation", "ResourceInUse", "InvalidIPAddress.InUse"}, account.ErrorCode(err)):
			p.job.Log.Warn(fmt.Sprintf("%s %s is in use after all, and stays until destroy", s.Kind, s.ID))
		case err != nil && !account.IsNotFound(err):
			return fmt.Errorf("remove the stray %s %s: %w", s.Kind, s.ID, err)
		default:
			progress.Resource(p.job.Log, s.Kind, s.ID, progress.Deleted)
		}
	}
	return nil
}

func (p *Platform) providerOwned() []types.Filter {
	return []types.Filter{account.Filter("tag:"+account.ProviderTag(p.infraID()), account.Owned)}
}

// strayVPCs finds all but the one in use. With two, the provider adopts neither.
func (p *Platform) strayVPCs(ctx context.Context, vpc string) ([]stray, error) {
	client := p.cloud().EC2
	vpcs, err := account.Collect(ctx, ec2.NewDescribeVpcsPaginator(client, &ec2.DescribeVpcsInput{Filters: p.providerOwned()}),
		func(page *ec2.DescribeVpcsOutput) []types.Vpc { return page.Vpcs })
	if err != nil || len(vpcs) < 2 {
		return nil, err
	}
	if vpc == "" {
		subnets, err := account.Collect(ctx, ec2.NewDescribeSubnetsPaginator(client, &ec2.DescribeSubnetsInput{Filters: p.providerOwned()}),
			func(page *ec2.DescribeSubnetsOutput) []types.Subnet { return page.Subnets })
		if err != nil {
			return nil, err
		}
		if vpc = sdk.ToString(vpcs[0].VpcId); len(subnets) > 0 {
			vpc = sdk.ToString(subnets[0].VpcId)
		}
	}
	var strays []stray
	for _, found := range vpcs {
		if id := sdk.ToString(found.VpcId); id != vpc {
			strays = append(strays, stray{"vpc", id, found, func(ctx context.Context) error {
				_, err := client.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: &id})
				return err
			}})
		}
	}
	return strays, nil
}

func (p *Platform) strayGateways(ctx context.Context, _ string) ([]stray, error) {
	client := p.cloud().EC2
	gateways, err := account.Collect(ctx, ec2.NewDescribeInternetGatewaysPaginator(client, &ec2.DescribeInternetGatewaysInput{Filters: p.providerOwned()}),
		func(page *ec2.DescribeInternetGatewaysOutput) []types.InternetGateway { return page.InternetGateways })
	var strays []stray
	for _, found := range gateways {
		if len(found.Attachments) == 0 {
			strays = append(strays, stray{"internet-gateway", sdk.ToString(found.InternetGatewayId), found, func(ctx context.Context) error {
				_, err := client.DeleteInternetGateway(ctx, &ec2.DeleteInternetGatewayInput{InternetGatewayId: found.InternetGatewayId})
				return err
			}})
		}
	}
	return strays, err
}

func (p *Platform) strayRouteTables(ctx context.Context, _ string) ([]stray, error) {
	client := p.cloud().EC2
	tables, err := account.Collect(ctx, ec2.NewDescribeRouteTablesPaginator(client, &ec2.DescribeRouteTablesInput{Filters: p.providerOwned()}),
		func(page *ec2.DescribeRouteTablesOutput) []types.RouteTable { return page.RouteTables })
	var strays []stray
	for _, found := range tables {
		if len(found.Associations) == 0 {
			strays = append(strays, stray{"route-table", sdk.ToString(found.RouteTableId), found, func(ctx context.Context) error {
				_, err := client.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: found.RouteTableId})
				return err
			}})
		}
	}
	return strays, err
}

func (p *Platform) strayAddresses(ctx context.Context, vpc string) ([]stray, error) {
	client := p.cloud().EC2
	listed, err := client.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: p.providerOwned()})
	if err != nil {
		return nil, err
	}
	idle := slices.DeleteFunc(listed.Addresses, func(a types.Address) bool { return sdk.ToString(a.AssociationId) != "" })
	if len(idle) == 0 {
		return nil, nil
	}
	// A NAT gateway that is still starting has not yet taken up its address.
	input := &ec2.DescribeNatGatewaysInput{Filter: []types.Filter{account.Filter("vpc-id", vpc), account.Filter("state", "pending", "available")}}
	claims, err := account.Collect(ctx, ec2.NewDescribeNatGatewaysPaginator(client, input), func(page *ec2.DescribeNatGatewaysOutput) (ids []string) {
		for _, gateway := range page.NatGateways {
			for _, address := range gateway.NatGatewayAddresses {
				ids = append(ids, sdk.ToString(address.AllocationId))
			}
		}
		return ids
	})
	var strays []stray
	for _, found := range idle {
		if id := sdk.ToString(found.AllocationId); !slices.Contains(claims, id) {
			strays = append(strays, stray{"elastic-ip", id, found, func(ctx context.Context) error {
				_, err := client.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: &id})
				return err
			}})
		}
	}
	return strays, err
}

func (p *Platform) strayTargetGroups(ctx context.Context, vpc string) ([]stray, error) {
	client := p.cloud().ELB
	groups, err := p.targetGroups(ctx, nil)
	if err != nil {
		return nil, err
	}
	var strays []stray
	for _, found := range groups {
		if sdk.ToString(found.VpcId) != vpc || len(found.LoadBalancerArns) > 0 {
			continue
		}
		id := sdk.ToString(found.TargetGroupArn)
		tagged, err := client.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: []string{id}})
		if account.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if len(tagged.TagDescriptions) > 0 && slices.ContainsFunc(tagged.TagDescriptions[0].Tags, func(tag elbtypes.Tag) bool {
			return sdk.ToString(tag.Key) == account.ProviderTag(p.infraID()) && sdk.ToString(tag.Value) == account.Owned
		}) {
			strays = append(strays, stray{"target-group", id, found, func(ctx context.Context) error {
				_, err := client.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &id})
				return err
			}})
		}
	}
	return strays, nil
}
