//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
)

// Slow load balancers keep the first apply at work, past the end of one of the
// provider's waits for them.
func TestOneDirectoryAtATimeActsOnASharedPlanesCluster(t *testing.T) {
	t.Parallel()
	w := newWorld(t, startAWS(t, moto.Options{}), "")
	empty, s := w.snapshot(), w.newSite(smallCluster())
	p, other := startPlane(s, "--provider=aws"), s.elsewhere()
	destroy := []string{"destroy", "--management-kubeconfig=" + p.kubeconfig}
	activate := w.Cloud.Faults().Inject(faults.Rewrite(func(_ faults.Call, body []byte) []byte {
		return bytes.ReplaceAll(body, []byte("<Code>active<"), []byte("<Code>provisioning<"))
	}), faults.Action("DescribeLoadBalancers"))

	first := s.start(p.apply()...)
	p.await("the slow load balancer", func() bool { return strings.Contains(first.stderr.String(), "a load balancer is starting") })
	for _, command := range [][]string{p.apply(), {"destroy", "bootstrap", "--force", destroy[1]}, destroy} {
		wantText(t, other.run(3, command...).stderr, "another command is at work", s.dir)
	}
	first.signal(os.Kill)
	if o := first.wait(); strings.Contains(o.stderr, "exceeded max wait") {
		t.Errorf("a slow load balancer was shown as an error:\n%s", o.stderr)
	}

	activate()
	s.run(0, p.apply()...)
	noError(t, s.Check(t.Context()))
	other.run(0, destroy...)
	w.wantCloud(empty, "after destroy")
	s.run(0, "destroy")
	lease := kube.Ref(schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}, guests(s).GetName(), "provisioner")
	if p.get(lease) != nil || p.get(guests(s)) != nil {
		t.Error("destroy left the lock or the namespace")
	}
	p.stop()
}
