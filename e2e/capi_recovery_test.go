//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"provisioner/internal/aws"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
	"provisioner/internal/sandbox/sample"
)

func smallCluster() sandbox.ClusterOptions {
	return sandbox.ClusterOptions{Options: sample.Options{ControlPlanes: 1, Zones: []string{"us-east-1a"}}, Held: true}
}

// The faults are those after which the AWS controller, left to itself, leaks a
// resource or calls a machine registered that is not.
func TestClusterAPIMendsWhatItsProviderLoses(t *testing.T) {
	t.Parallel()
	w := newWorld(t, startAWS(t, moto.Options{}), "")
	before, s := w.snapshot(), w.newSite(smallCluster())
	apply := []string{"apply", "--backend=capi", "--no-wait", "--controller-timeout=5m"}

	s.spoilFirst(faults.DropReply, "CreateVpc", "CreateInternetGateway", "AllocateAddress", "CreateRole", "AddRoleToInstanceProfile")
	s.spoilFirst(faults.Fail(http.StatusBadRequest, "TryAgain"), "AssociateRouteTable", "CreateListener")
	refused, took := s.runRefused("RunInstances", faults.Fail(http.StatusBadRequest, "VcpuLimitExceeded"), apply...)
	wantText(t, refused.stderr, "TryAgain", "VcpuLimitExceeded", "AWSMachine "+s.InfraID)
	t.Logf("the run ended %s after the first refusal", took)
	if _, err := os.Stat(filepath.Join(s.dir, ".clusterapi_output", "AWSCluster-openshift-cluster-api-guests-"+s.InfraID+".yaml")); err != nil {
		t.Errorf("the failed run collected nothing: %v", err)
	}

	// The old error is still on the objects, and must not end the next run.
	s.killAfter([]faults.Match{faults.Action("RegisterTargets"), faults.Nth(1)}, apply...)

	noError(t, os.RemoveAll(filepath.Join(s.dir, ".provisioner", "backend", "management", "etcd")))
	// This looks like a leftover, but another cluster owns it too.
	client := s.Cloud.(*moto.Cloud).EC2
	contested, err := client.CreateInternetGateway(t.Context(), &ec2.CreateInternetGatewayInput{TagSpecifications: aws.TagSpecs(
		map[string]string{aws.ProviderTag(s.InfraID): aws.Owned, aws.ClusterTag("other-aaaaa"): aws.Owned}, "internet-gateway")})
	noError(t, err)
	wantText(t, s.run(0, apply...).stderr, "also tagged as owned by the cluster other-aaaaa")
	_, err = client.DeleteInternetGateway(t.Context(), &ec2.DeleteInternetGatewayInput{InternetGatewayId: contested.InternetGateway.InternetGatewayId})
	noError(t, err)
	noError(t, s.Check(t.Context()))
	made := sandbox.Compare(before, w.snapshot()).Added
	for kind, want := range map[string]int{
		"vpc": 1, "internet-gateway": 1, "elastic-ip": 1, "nat-gateway": 1, "target-group": 3, sandbox.KindMachine: 2,
	} {
		if got := made.Names(kind); len(got) != want {
			t.Errorf("%s: got %q, want %d", kind, got, want)
		}
	}
	if tables := made.Where(func(r sandbox.Resource) bool { return r.Kind == "route-table" && len(r.Tags) > 0 }); len(tables) != 2 {
		t.Errorf("route tables: got %v, want one for each of two subnets", tables)
	}
	records, err := filepath.Glob(filepath.Join(s.dir, ".provisioner", "backend", "strays", "*.json"))
	if noError(t, err); len(records) == 0 {
		t.Error("leftovers were removed without a record")
	}

	s.run(0, "destroy")
	w.wantCloud(before, "after destroy")
}
