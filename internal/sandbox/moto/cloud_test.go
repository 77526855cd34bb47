//go:build e2e

package moto

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/sample"
)

func wantCode(t *testing.T, err error, code string) {
	t.Helper()
	if refusal, ok := errors.AsType[smithy.APIError](err); !ok || refusal.ErrorCode() != code {
		t.Errorf("got %v, want the error code %s", err, code)
	}
}

func TestMotoBehavesAsAWS(t *testing.T) {
	ctx := t.Context()
	c, err := Start(ctx, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	vpc := must(c.MakeVPC(ctx, "us-east-1a"))
	proxied := c.Config.Copy()
	proxied.BaseEndpoint = new(c.URL())

	t.Run("a launch whose reply is lost makes one machine, and its parts go with it", func(t *testing.T) {
		before := must(c.Snapshot(ctx))
		defer c.Faults().Inject(faults.DropReply, faults.Action("RunInstances"), faults.First(1))()
		id := must(ec2.NewFromConfig(proxied).RunInstances(ctx, &ec2.RunInstancesInput{
			MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: new(sample.AMI), SubnetId: &vpc.Private[0].ID,
			BlockDeviceMappings: []ec2types.BlockDeviceMapping{{DeviceName: new("/dev/xvda"), Ebs: &ec2types.EbsBlockDevice{VolumeSize: new(int32(20))}}},
			TagSpecifications:   tagSpec(ec2types.ResourceTypeNetworkInterface, map[string]string{"team": "a"}),
		})).Instances[0].InstanceId
		added := sandbox.Compare(before, must(c.Snapshot(ctx))).Added
		tagged := added.Where(func(r sandbox.Resource) bool { return r.Tags["team"] == "a" })
		if c.Faults().Mutations() != 2 || len(added) != 3 || len(tagged) != 1 {
			t.Errorf("%d calls made %v; want two calls, and a machine, a volume and a tagged interface", c.Faults().Mutations(), added)
		}
		_, err := c.EC2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: &vpc.Private[0].ID})
		wantCode(t, err, "DependencyViolation")
		must(c.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{*id}}))
		if left := sandbox.Compare(before, must(c.Snapshot(ctx))); !left.Empty() {
			t.Errorf("termination left:\n%s", left)
		}
	})

	t.Run("a persistent volume is held by its node, and outlives it", func(t *testing.T) {
		cluster := &sample.Cluster{Options: sample.Options{InfraID: "demo-x7k2p", Region: c.Region}}
		node := must(c.EC2.RunInstances(ctx, &ec2.RunInstancesInput{
			MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: new(sample.AMI), SubnetId: &vpc.Private[0].ID,
			TagSpecifications: tagSpec(ec2types.ResourceTypeInstance, map[string]string{clusterTag(cluster): "owned"}),
		})).Instances[0].InstanceId
		volume := must(c.Store(ctx, cluster, []sandbox.Claim{{UID: "1", Attached: true, BackedUp: true}})).Volumes[0].ID
		_, err := c.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &volume})
		wantCode(t, err, "VolumeInUse")
		must(c.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{*node}}))
		left := must(c.EC2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{VolumeIds: []string{volume}})).Volumes[0]
		if left.State != ec2types.VolumeStateAvailable || len(left.Attachments) > 0 {
			t.Errorf("the volume is %s, with %d attachments", left.State, len(left.Attachments))
		}
		must(c.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &volume}))
		if _, err := c.Store(ctx, cluster, nil); err == nil {
			t.Error("a cluster without machines stored data")
		}
	})

	t.Run("a repeated creation is recognised", func(t *testing.T) {
		create := &elb.CreateLoadBalancerInput{Name: new("twice"), Type: "network", Subnets: []string{vpc.Private[0].ID}}
		first, second := must(c.ELB.CreateLoadBalancer(ctx, create)), must(c.ELB.CreateLoadBalancer(ctx, create))
		if *first.LoadBalancers[0].LoadBalancerArn != *second.LoadBalancers[0].LoadBalancerArn {
			t.Error("the same settings made two load balancers")
		}
		_, err := c.Route53.CreateHostedZone(ctx, &route53.CreateHostedZoneInput{Name: new("other.test"), CallerReference: new("sandbox")})
		wantCode(t, err, "HostedZoneAlreadyExists")
		must(c.MakePrivateZone(ctx, vpc, "twice.test"))
		_, err = c.MakePrivateZone(ctx, vpc, "twice.test")
		wantCode(t, err, "ConflictingDomainExists")
		table := must(c.EC2.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: &vpc.ID})).RouteTable.RouteTableId
		endpoint := ec2.CreateVpcEndpointInput{VpcId: &vpc.ID, ServiceName: new("com.amazonaws.us-east-1.s3"), RouteTableIds: []string{*table}}
		must(c.EC2.CreateVpcEndpoint(ctx, new(endpoint)))
		_, err = c.EC2.CreateVpcEndpoint(ctx, new(endpoint))
		wantCode(t, err, "RouteAlreadyExists")
		nat := must(c.EC2.DescribeNatGateways(ctx, nil)).NatGateways[0]
		interfaces := len(must(c.EC2.DescribeNetworkInterfaces(ctx, nil)).NetworkInterfaces)
		twin := must(c.EC2.CreateNatGateway(ctx, &ec2.CreateNatGatewayInput{SubnetId: nat.SubnetId, AllocationId: nat.NatGatewayAddresses[0].AllocationId}))
		nat = must(c.EC2.DescribeNatGateways(ctx, &ec2.DescribeNatGatewaysInput{NatGatewayIds: []string{*twin.NatGateway.NatGatewayId}})).NatGateways[0]
		if nat.State != "failed" || nat.FailureCode == nil || len(must(c.EC2.DescribeNetworkInterfaces(ctx, nil)).NetworkInterfaces) != interfaces {
			t.Errorf("a second gateway on one address is %s, or has kept an interface", nat.State)
		}
	})

	t.Run("an action that moto lacks is refused", func(t *testing.T) {
		_, err := c.IAM.SimulatePrincipalPolicy(ctx, &iam.SimulatePrincipalPolicyInput{PolicySourceArn: new("arn"), ActionNames: []string{"a"}})
		wantCode(t, err, "UnsupportedOperation")
	})

	t.Run("each protocol's client understands an injected error", func(t *testing.T) {
		defer c.Faults().Inject(faults.Fail(http.StatusForbidden, "Denied"))()
		start := len(c.Faults().Calls())
		_, err := ec2.NewFromConfig(proxied).DescribeVpcs(ctx, nil)
		wantCode(t, err, "Denied")
		_, err = iam.NewFromConfig(proxied).ListRoles(ctx, nil)
		wantCode(t, err, "Denied")
		_, err = s3.NewFromConfig(proxied).DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: new("bucket")})
		wantCode(t, err, "Denied")
		_, err = route53.NewFromConfig(proxied).DeleteHostedZone(ctx, &route53.DeleteHostedZoneInput{Id: &c.PublicZoneID})
		wantCode(t, err, "Denied")
		var mutating []string
		for _, call := range where(c.Faults().Calls()[start:], faults.Mutating) {
			mutating = append(mutating, call.Action)
		}
		if !slices.Equal(mutating, []string{"DeleteBucket", "DeleteHostedZone"}) {
			t.Errorf("the mutating calls are %v", mutating)
		}
	})
}
