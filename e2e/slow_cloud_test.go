//go:build e2e

package e2e

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
)

// slowKind is a kind of resource that the proxy shows as unready for a while.
type slowKind struct {
	name, create, describe string
	idElement              string
	ready, unready         string
	delay                  time.Duration
}

func slowGateways(delay time.Duration) slowKind {
	return slowKind{"NAT gateway", "CreateNatGateway", "DescribeNatGateways", "natGatewayId", "<state>available<", "<state>pending<", delay}
}

func slowBalancers(delay time.Duration) slowKind {
	return slowKind{"load balancer", "CreateLoadBalancer", "DescribeLoadBalancers", "LoadBalancerArn", "<Code>active<", "<Code>provisioning<", delay}
}

func slowInstances(delay time.Duration) slowKind {
	return slowKind{"instance", "RunInstances", "DescribeInstances", "instanceId", "<name>running<", "<name>pending<", delay}
}

type slowResource struct {
	kind                 slowKind
	id                   string
	requested, seenReady time.Time
}

// slowResources are those that the client has made so far.
type slowResources struct {
	mu   sync.Mutex
	made []*slowResource
}

// delay makes a kind slow. As on AWS, the creating call itself returns at once.
func (r *slowResources) delay(proxy *faults.Proxy, kind slowKind) {
	id := regexp.MustCompile("<" + kind.idElement + ">([^<]+)<")
	proxy.Inject(faults.Rewrite(func(call faults.Call, body []byte) []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		if match := id.FindSubmatch(body); match != nil && call.Action == kind.create {
			r.made = append(r.made, &slowResource{kind: kind, id: string(match[1]), requested: call.Time})
		}
		shown := slices.DeleteFunc(slices.Clone(r.made), func(made *slowResource) bool {
			return made.kind != kind || !bytes.Contains(body, []byte(made.id))
		})
		// A reply that lists several is as ready as the latest of them.
		if slices.ContainsFunc(shown, func(made *slowResource) bool { return time.Since(made.requested) < kind.delay }) {
			return bytes.ReplaceAll(body, []byte(kind.ready), []byte(kind.unready))
		}
		for _, made := range shown {
			if made.seenReady.IsZero() {
				made.seenReady = time.Now()
			}
		}
		return body
	}), faults.Action(kind.create, kind.describe))
}

// On AWS a load balancer always outlasts the short wait that the controller is given.
func TestClusterAPIWaitsOutASlowLoadBalancer(t *testing.T) {
	t.Parallel()
	const delay = 70 * time.Second
	s := newWorld(t, startAWS(t, moto.Options{}), "").newSite(smallCluster())
	new(slowResources).delay(s.Cloud.Faults(), slowBalancers(delay))

	progress := s.run(0, "apply", "--backend=capi", "--no-wait").stderr
	noError(t, s.Check(t.Context()))
	wantText(t, progress, "a load balancer is starting")
	if strings.Contains(progress, "exceeded max wait") {
		t.Errorf("the wait was shown as an error:\n%s", progress)
	}
	calls := s.Cloud.Faults().Calls()
	first := func(action string) time.Time { return calls[slices.IndexFunc(calls, faults.Action(action))].Time }
	if gap := first("RunInstances").Sub(first("CreateLoadBalancer")); gap < delay {
		t.Errorf("a machine was launched %s after the load balancer was requested", gap)
	}
}
