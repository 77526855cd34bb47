//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/moto"
	"provisioner/internal/sandbox/oscloud"
)

// Each function here adds to a half-built cluster what its owners might, and
// returns a check that it is all still there.

func (s *site) ownResource(kind, suffix string) sandbox.Resource {
	s.t.Helper()
	found := s.snapshot().Where(func(r sandbox.Resource) bool {
		return r.Kind == kind && (strings.HasPrefix(r.Name, s.InfraID) || strings.HasPrefix(r.Tags["Name"], s.InfraID)) && strings.HasSuffix(r.Name, suffix)
	})
	if len(found) == 0 {
		s.t.Fatalf("the cluster has no %s whose name ends in %q", kind, suffix)
	}
	return found[0]
}

func addToAWSCluster(s *site) (check func()) {
	t, ctx, cloud := s.t, s.t.Context(), s.Cloud.(*moto.Cloud)
	done := func(_ any, err error) { t.Helper(); noError(t, err) }

	// The zone also loses our tags, as if its maker had been killed before it set them.
	zone := s.ownResource("hosted-zone", "")
	zoneID := strings.TrimPrefix(zone.ID, "/hostedzone/")
	retag := func(change route53.ChangeTagsForResourceInput) {
		change.ResourceType, change.ResourceId = dnstypes.TagResourceTypeHostedzone, &zoneID
		done(cloud.Route53.ChangeTagsForResource(ctx, &change))
	}
	for key := range zone.Tags {
		retag(route53.ChangeTagsForResourceInput{RemoveTagKeys: []string{key}})
	}
	retag(route53.ChangeTagsForResourceInput{AddTags: []dnstypes.Tag{{Key: new("cost-centre"), Value: new("42")}}})
	zone.Tags["cost-centre"] = "42"

	role, policy := new(s.InfraID+"-master-role"), new(s.InfraID+"-master-policy")
	const trust = `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",
		"Principal": {"Service": ["ec2.amazonaws.com", "ssm.amazonaws.com"]}}]}`
	done(cloud.IAM.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: role, PolicyDocument: new(trust)}))
	allowed := func() string {
		reply, err := cloud.IAM.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: role, PolicyName: policy})
		noError(t, err)
		document, err := url.PathUnescape(*reply.PolicyDocument)
		noError(t, err)
		return document
	}
	widened := strings.Replace(allowed(), `"ec2:`, `"xray:PutTraceSegments", "ec2:`, 1)
	done(cloud.IAM.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: role, PolicyName: policy, PolicyDocument: &widened}))

	subnet := s.ownResource("subnet", "").ID
	done(cloud.EC2.ModifySubnetAttribute(ctx, &ec2.ModifySubnetAttributeInput{
		SubnetId: &subnet, MapPublicIpOnLaunch: &ec2types.AttributeBooleanValue{Value: new(true)},
	}))

	endpoint := func() ec2types.VpcEndpoint {
		reply, err := cloud.EC2.DescribeVpcEndpoints(ctx, nil)
		noError(t, err)
		return reply.VpcEndpoints[0]
	}
	before := endpoint()
	table, err := cloud.EC2.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: before.VpcId})
	noError(t, err)
	theirs := []string{*table.RouteTable.RouteTableId}
	done(cloud.EC2.ModifyVpcEndpoint(ctx, &ec2.ModifyVpcEndpointInput{
		VpcEndpointId: before.VpcEndpointId, AddRouteTableIds: theirs, RemoveRouteTableIds: before.RouteTableIds[:1],
	}))

	return func() {
		if tags := s.ownResource("hosted-zone", "").Tags; !maps.Equal(tags, zone.Tags) {
			t.Errorf("the zone's tags are %v, want %v", tags, zone.Tags)
		}
		trusting, err := cloud.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: role})
		noError(t, err)
		wantText(t, *trusting.Role.AssumeRolePolicyDocument, "ssm.amazonaws.com")
		wantText(t, allowed(), "xray:PutTraceSegments")
		listed, err := cloud.EC2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{SubnetIds: []string{subnet}})
		if noError(t, err); !*listed.Subnets[0].MapPublicIpOnLaunch {
			t.Error("the subnet's setting was reset")
		}
		got, want := slices.Sorted(slices.Values(endpoint().RouteTableIds)), slices.Sorted(slices.Values(slices.Concat(before.RouteTableIds, theirs)))
		if !slices.Equal(got, want) {
			t.Errorf("the S3 endpoint serves the tables %v, want %v", got, want)
		}
		done(cloud.EC2.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: &theirs[0]}))
	}
}

func addToOpenStackCluster(s *site) (check func()) {
	t, ctx, neutron := s.t, s.t.Context(), s.Cloud.(*oscloud.Cloud).Project.Network
	subnetID, portID := s.ownResource(oscloud.KindSubnet, "").ID, s.ownResource(oscloud.KindPort, "-api-port").ID
	const nameserver, address, tag = "192.0.2.53", "10.0.99.1", "cost-centre=42"
	noError(t, subnets.Update(ctx, neutron, subnetID, subnets.UpdateOpts{DNSNameservers: &[]string{nameserver}}).Err)
	noError(t, ports.Update(ctx, neutron, portID, ports.UpdateOpts{AllowedAddressPairs: &[]ports.AddressPair{{IPAddress: address}}}).Err)
	noError(t, attributestags.Add(ctx, neutron, "ports", portID, tag).Err)

	return func() {
		subnet, err := subnets.Get(ctx, neutron, subnetID).Extract()
		noError(t, err)
		port, err := ports.Get(ctx, neutron, portID).Extract()
		noError(t, err)
		wantText(t, fmt.Sprint(subnet.DNSNameservers, port.AllowedAddressPairs, port.Tags), nameserver, address, tag)
	}
}
