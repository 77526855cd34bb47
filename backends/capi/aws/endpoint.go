package aws

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/backends/capi"
	account "provisioner/internal/aws"
	"provisioner/internal/kube"
	"provisioner/internal/progress"
)

// ensureS3Endpoint keeps a new VPC's traffic to S3 off its NAT gateways. The
// provider makes one only along with a bucket of its own.
func (p *Platform) ensureS3Endpoint(ctx context.Context, infraCluster *capi.Object) error {
	if p.spec().VPC.Existing {
		return nil
	}
	vpc, service, token := vpcOf(infraCluster), "com.amazonaws."+p.job.Identity.Region+".s3", rand.Text()
	var tables []string
	for _, subnet := range kube.Items(infraCluster.Object, "spec", "network", "subnets") {
		if table := kube.String(subnet, "routeTableId"); table != "" && !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return settle(ctx, "make the S3 endpoint", func() error {
		input := &ec2.DescribeVpcEndpointsInput{Filters: []types.Filter{account.Filter("vpc-id", vpc), account.Filter("service-name", service)}}
		found, err := account.Collect(ctx, ec2.NewDescribeVpcEndpointsPaginator(p.cloud().EC2, input),
			func(page *ec2.DescribeVpcEndpointsOutput) []types.VpcEndpoint { return page.VpcEndpoints })
		// The service's states are in lower case, and the SDK's constants are not.
		live := func(e types.VpcEndpoint) bool {
			return slices.Contains([]string{"pending", "available"}, strings.ToLower(string(e.State)))
		}
		if err != nil || slices.ContainsFunc(found, live) {
			return err
		}
		name := p.infraID() + "-s3"
		_, err = p.cloud().EC2.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
			VpcId: &vpc, ServiceName: &service, VpcEndpointType: types.VpcEndpointTypeGateway, RouteTableIds: tables, ClientToken: &token,
			TagSpecifications: account.TagSpecs(account.OwnedTags(p.job.Description, name), types.ResourceTypeVpcEndpoint),
		})
		if err == nil {
			progress.Resource(p.job.Log, "vpc-endpoint", name, progress.Created)
		}
		return err
	})
}
