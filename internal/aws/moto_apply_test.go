//go:build e2e

package aws

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/sample"
)

func testStaging(a account) {
	empty := a.snapshot()
	s := a.resolved(sample.Options{Name: "stage"})
	bucket, content := s.d.AWS.BootstrapBucket, s.assets.BootstrapIgnition
	stage := func() ([]byte, error) { return s.cloud.StageBootstrap(a.ctx, s.d, content) }
	stopBeforeTagging := func() {
		defer a.inject(faults.Fail(http.StatusForbidden, "AccessDenied"), faults.Action("PutBucketTagging"))()
		wantText(a.T, only(stage()), bucket, "AccessDenied")
	}
	stopBeforeTagging()
	check(a.destroy(s.bareID()))
	a.wantUnchanged(empty)

	stopBeforeTagging()
	var shim struct {
		Ignition struct {
			Config struct{ Merge []struct{ Source string } }
		}
	}
	check(json.Unmarshal(must(stage()), &shim))
	source := shim.Ignition.Config.Merge[0].Source
	reply := must(http.DefaultClient.Do(must(http.NewRequestWithContext(a.ctx, http.MethodGet, source, nil)))) //nolint:bodyclose // on the next line
	defer func() { _ = reply.Body.Close() }()
	if !bytes.Equal(must(io.ReadAll(reply.Body)), content) || !strings.Contains(source, "X-Amz-SignedHeaders=host&") {
		a.Errorf("a plain GET of %s gives %s", source, reply.Status)
	}
	block := must(a.S3.GetPublicAccessBlock(a.ctx, &s3.GetPublicAccessBlockInput{Bucket: &bucket})).PublicAccessBlockConfiguration
	if encryption := reply.Header.Get("X-Amz-Server-Side-Encryption"); encryption != "AES256" || !*block.RestrictPublicBuckets {
		a.Errorf("encryption is %q", encryption)
	}
	a.onlyReading(func() { must(stage()) })
	if _, found := s.listed(); !found {
		a.Error("a cluster that is only a bucket is not listed")
	}
	check(s.cloud.RemoveBootstrap(a.ctx))
	a.wantUnchanged(empty)

	s = a.resolved(sample.Options{Name: "taken"})
	a.makeBucket(s.d.AWS.BootstrapBucket, nil, "someone's file")
	a.onlyReading(func() {
		err := only(stage())
		if _, ok := errors.AsType[*model.ConfigError](err); !ok {
			a.Errorf("staging into a stranger's bucket gave %v", err)
		}
		check(s.cloud.RemoveBootstrap(a.ctx))
		check(a.destroy(s.d.Identity))
	})
}

func testImageCopy(a account) {
	empty := a.snapshot()
	s := a.resolved(sample.Options{Name: "copy", ReleaseImage: sample.AMI + ",us-east-1"})
	a.inject(faults.Rewrite(func(_ faults.Call, body []byte) []byte {
		return bytes.ReplaceAll(body, []byte(">available<"), []byte(">pending<"))
	}), faults.Action("DescribeImages"), faults.Mentions("image-id"), faults.First(1))
	calls := a.calls(func() { check(s.cloud.Prepare(a.ctx, s.d)) })
	copied := s.d.AWS.ControlPlane[2].AMI
	if copied == "" || copied == sample.AMI || s.d.AWS.Bootstrap.AMI != copied || countOf(calls, "DescribeImages") != 3 {
		a.Errorf("the machines use %q after %v", copied, actionsOf(calls))
	}
	again := a.resolved(s.sample.Options)
	a.onlyReading(func() { check(again.cloud.Prepare(a.ctx, again.d)) })
	if again.d.AWS.Bootstrap.AMI != copied {
		a.Errorf("a second run uses %q", again.d.AWS.Bootstrap.AMI)
	}
	check(a.destroy(s.bareID()))
	a.wantUnchanged(empty)
}

func testResolve(a account) {
	vpc := must(a.MakeVPC(a.ctx, a.Region+"a", a.Region+"b"))
	both := append(slices.Clone(vpc.Private), vpc.Public...)
	resolve := func(options sample.Options, change func(*cluster.AWS)) (*cluster.AWS, error) {
		s := a.describe(options)
		change(s.d.AWS)
		var err error
		a.onlyReading(func() { err = s.cloud.Resolve(a.ctx, s.d) })
		return s.d.AWS, err
	}
	unplace := func(d *cluster.AWS) {
		for _, machine := range machinesOf(d) {
			machine.Zone, machine.Subnet = "", ""
		}
	}

	d := must(resolve(sample.Options{Subnets: both}, func(d *cluster.AWS) { unplace(d); d.DNS.PublicZoneID = "" }))
	got := fmt.Sprint(d.VPC.ID, d.Bootstrap.Subnet, d.ControlPlane[1].Subnet, d.ControlPlane[2].Zone, d.DNS.PublicZoneID, len(d.SubnetsFor(cluster.SubnetExternalLB)))
	if want := fmt.Sprint(vpc.ID, vpc.Public[0].ID, vpc.Private[1].ID, a.Region+"a", a.PublicZoneID, 2); got != want {
		a.Errorf("got %s, want %s", got, want)
	}
	d = must(resolve(sample.Options{Subnets: both, Internal: true}, func(*cluster.AWS) {}))
	if d.Bootstrap.Subnet != vpc.Private[0].ID || d.Bootstrap.PublicIP || len(d.SubnetsFor(cluster.SubnetExternalLB)) > 0 {
		a.Errorf("an internal cluster: %+v", d.Bootstrap)
	}
	d = must(resolve(sample.Options{Subnets: both}, func(d *cluster.AWS) {
		d.Subnets[0].Roles = []cluster.SubnetRole{cluster.SubnetNode}
		d.Subnets[1].Roles = []cluster.SubnetRole{cluster.SubnetBootstrap}
	}))
	if d.Bootstrap.Subnet != vpc.Private[1].ID || d.Bootstrap.PublicIP || len(d.SubnetsFor(cluster.SubnetNode)) != 1 {
		a.Errorf("stated roles: %+v", d.Subnets)
	}
	d = must(resolve(sample.Options{}, func(d *cluster.AWS) { unplace(d); d.Subnets = nil }))
	if len(d.Subnets) != 6 || d.ControlPlane[2].Zone != a.Region+"c" || d.Bootstrap.Subnet == "" {
		a.Errorf("no zones named: %+v", d.Subnets)
	}

	wantText(a.T, only(resolve(sample.Options{Subnets: vpc.Private}, func(*cluster.AWS) {})), "bootstrap needs a public subnet")
	wantText(a.T, only(resolve(sample.Options{Subnets: both}, func(d *cluster.AWS) { d.Subnets[1].ID = "subnet-0123abcd" })), "subnet-0123abcd", "does not exist")
	wantText(a.T, only(resolve(sample.Options{BaseDomain: "nowhere.test"}, func(d *cluster.AWS) { d.DNS.PublicZoneID = "" })), "no public hosted zone")
}
