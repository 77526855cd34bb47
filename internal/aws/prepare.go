package aws

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
)

// Prepare tags the user's subnets and zone as shared, and copies the AMI where
// the region has none. The user's roles get no tag: nothing reads it, and after
// a crash only a scan of every role could find it again.
func (c *Cloud) Prepare(ctx context.Context, d *cluster.Description) error {
	return parallel.Run(ctx,
		func(ctx context.Context) error { return failure("tag the existing subnets", c.shareSubnets(ctx, d)) },
		func(ctx context.Context) error { return failure("tag the existing hosted zone", c.shareZone(ctx, d)) },
		func(ctx context.Context) error { return failure("tag the cluster's record", c.tagRecord(ctx, d)) },
		func(ctx context.Context) error { return c.copyImage(ctx, d) })
}

func (c *Cloud) shareSubnets(ctx context.Context, d *cluster.Description) error {
	if !d.AWS.VPC.Existing {
		return nil
	}
	key := ClusterTag(d.InfraID)
	subnets, err := c.describeSubnets(ctx, filters{Filter("subnet-id", subnetIDs(d.AWS)...)})
	subnets = slices.DeleteFunc(subnets, func(s types.Subnet) bool { return fromEC2(s.Tags)[key] == Shared })
	if err != nil || len(subnets) == 0 {
		return err
	}
	ids := convert(subnets, func(s types.Subnet) string { return text(s.SubnetId) })
	return only(c.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: EC2Tags(tags{key: Shared})}))
}

func (c *Cloud) shareZone(ctx context.Context, d *cluster.Description) error {
	id, key := d.AWS.DNS.PrivateZoneID, ClusterTag(d.InfraID)
	if id == "" {
		return nil
	}
	current, err := zoneTags(ctx, c.PrivateRoute53, []string{id})
	if err != nil || current[id][key] == Shared {
		return err
	}
	return only(c.PrivateRoute53.ChangeTagsForResource(ctx, &route53.ChangeTagsForResourceInput{
		ResourceType: dnstypes.TagResourceTypeHostedzone, ResourceId: &id, AddTags: Route53Tags(tags{key: Shared}),
	}))
}
