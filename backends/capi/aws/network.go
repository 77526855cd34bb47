package aws

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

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
	subnets := kube.Items(infraCluster.Object, "spec", "network", "subnets")
	tables := lo.Map(subnets, func(subnet kube.Fields, _ int) string { return kube.String(subnet, "routeTableId") })
	tables = lo.Compact(lo.Uniq(tables))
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

// subnetTag is a tag that the provider puts on an existing subnet, unless its
// TagUnmanagedNetworkResources gate is off.
type subnetTag struct {
	Subnet string `json:"subnet"`
	Key    string `json:"key"`
	Value  string `json:"value"`
	// Original is nil if the subnet had no such tag.
	Original *string `json:"original,omitempty"`
}

// RecordOriginals notes the tags of existing subnets that the provider may add
// or overwrite. The cluster's own tag is left to the sweep.
func (p *Platform) RecordOriginals(ctx context.Context) (string, error) {
	if !p.spec().VPC.Existing {
		return "", nil
	}
	var changes []subnetTag
	for _, subnet := range p.providerSubnets() {
		originals, err := p.subnetTags(ctx, subnet.ID)
		if err != nil {
			return "", fmt.Errorf("read the tags of %s: %w", subnet.ID, err)
		}
		// The provider has its own way to tell which of the two a subnet gets.
		roles := map[string]string{"kubernetes.io/role/elb": "1", "kubernetes.io/role/internal-elb": "1"}
		added := lo.Assign(p.spec().UserTags, roles)
		for _, key := range slices.Sorted(maps.Keys(added)) {
			if original, tagged := originals[key]; !tagged {
				changes = append(changes, subnetTag{subnet.ID, key, added[key], nil})
			} else if original != added[key] {
				changes = append(changes, subnetTag{subnet.ID, key, added[key], &original})
			}
		}
	}
	record, err := json.Marshal(changes)
	return string(record), err
}

// RestoreOriginals undoes each recorded change that the provider did make.
func (p *Platform) RestoreOriginals(ctx context.Context, record string) error {
	var changes []subnetTag
	if err := json.Unmarshal([]byte(record), &changes); err != nil {
		return fmt.Errorf("read the record of the subnets' tags: %w", err)
	}
	bySubnet := lo.GroupBy(changes, func(change subnetTag) string { return change.Subnet })
	var failures []error
	for _, subnet := range slices.Sorted(maps.Keys(bySubnet)) {
		if err := p.restoreSubnet(ctx, subnet, bySubnet[subnet]); err != nil {
			failures = append(failures, fmt.Errorf("%s may keep userTags and a kubernetes.io/role/ tag that the provider gave it: %w", subnet, err))
		}
	}
	return errors.Join(failures...)
}

func (p *Platform) restoreSubnet(ctx context.Context, subnet string, changes []subnetTag) error {
	current, err := p.subnetTags(ctx, subnet)
	if err != nil {
		return err
	}
	added, overwritten := map[string]string{}, map[string]string{}
	for _, change := range changes {
		switch value, tagged := current[change.Key]; {
		case !tagged || value != change.Value:
		case change.Original == nil:
			added[change.Key] = value
		default:
			overwritten[change.Key] = *change.Original
		}
	}
	if len(overwritten) > 0 {
		_, err = p.cloud().EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{subnet}, Tags: account.EC2Tags(overwritten)})
	}
	if len(added) > 0 && err == nil { // with no tags named, this call would delete them all
		_, err = p.cloud().EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{subnet}, Tags: account.EC2Tags(added)})
	}
	return err
}

// subnetTags returns none for a subnet that is gone.
func (p *Platform) subnetTags(ctx context.Context, subnet string) (map[string]string, error) {
	input := &ec2.DescribeSubnetsInput{Filters: []types.Filter{account.Filter("subnet-id", subnet)}}
	found, err := account.Collect(ctx, ec2.NewDescribeSubnetsPaginator(p.cloud().EC2, input),
		func(page *ec2.DescribeSubnetsOutput) []types.Subnet { return page.Subnets })
	return ec2Tags(lo.FirstOrEmpty(found).Tags), err
}
