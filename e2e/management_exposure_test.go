//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
	"provisioner/internal/sandbox"
)

// wantLoopbackOnly reads the listening addresses of the plane's own processes.
func (p *plane) wantLoopbackOnly(atLeast int) {
	t := p.site.t
	t.Helper()
	if runtime.GOOS != "linux" {
		return
	}
	owners := map[string]string{}
	for pid, commandLine := range p.serve.descendants() {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			owners[target] = commandLine
		}
	}
	const listening, loopback, mapped = "0A", "0100007F:", "0000000000000000FFFF0000"
	found := 0
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		content, _ := os.ReadFile(table) // the count below finds a missing table that matters
		for line := range strings.Lines(string(content)) {
			fields := strings.Fields(line)
			if owner, ours := owners["socket:["+fields[9]+"]"]; ours && fields[3] == listening {
				if found++; !strings.HasPrefix(strings.TrimPrefix(fields[1], mapped), loopback) {
					t.Errorf("%s listens on %s", owner, fields[1])
				}
			}
		}
	}
	if found < atLeast {
		t.Errorf("the plane has %d listeners, want at least %d", found, atLeast)
	}
}

// wantNoIdentityCreator reads what every start of the AWS controller has logged.
func (p *plane) wantNoIdentityCreator() {
	t := p.site.t
	t.Helper()
	log, err := os.ReadFile(filepath.Join(filepath.Dir(p.kubeconfig), "logs", "aws-controller.log"))
	if noError(t, err); strings.Contains(string(log), "AutoControllerIdentityCreator enabled") {
		t.Error("the controller would make an identity for every namespace")
	}
}

// wantTenantRefused asks for the controllers' credentials from a namespace that is not ours.
func (p *plane) wantTenantRefused() {
	t := p.site.t
	t.Helper()
	infra := kube.New(awsAPI.WithKind("AWSCluster"), "default", "tenant", kube.Fields{"spec": kube.Fields{"region": "us-east-1"}})
	cluster := kube.New(schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "Cluster"}, "default", "tenant",
		kube.Fields{"spec": kube.Fields{"infrastructureRef": kube.Fields{"apiGroup": awsAPI.Group, "kind": "AWSCluster", "name": "tenant"}}})
	noError(t, p.client.Apply(t.Context(), infra))
	noError(t, p.client.Apply(t.Context(), cluster))
	p.await("the provider to refuse a tenant", func() bool {
		log, _ := os.ReadFile(filepath.Join(filepath.Dir(p.kubeconfig), "logs", "aws-controller.log"))
		return strings.Contains(string(log), "Namespace is not permitted to use AWSClusterControllerIdentity")
	})
}

// wantSubnetTags allows the subnets only the cluster's own tag beyond those that they had.
func (s *site) wantSubnetTags(before sandbox.Snapshot) {
	s.t.Helper()
	for _, change := range sandbox.Compare(before, s.snapshot()).Changed {
		now := maps.Clone(change.After.Tags)
		delete(now, "kubernetes.io/cluster/"+s.InfraID)
		if change.After.Kind == "subnet" && !maps.Equal(now, change.Before.Tags) {
			s.t.Errorf("%s has the tags %v, and had %v", change.After.ID, now, change.Before.Tags)
		}
	}
}
