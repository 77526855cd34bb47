//go:build e2e && bench

package e2e

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"provisioner/internal/sandbox/faults"
)

// How long resources take to become usable in the slow cloud. Control-plane
// machines need both a route out and api-int.
const (
	natTime, balancerTime, instanceTime = 60 * time.Second, 90 * time.Second, 15 * time.Second
	slowPath                            = max(natTime, balancerTime) + instanceTime
)

// slowKind is a kind of resource that the proxy shows as unready for a while.
type slowKind struct {
	name, create, describe string
	idElement              string
	ready, unready         string
	delay                  time.Duration
}

func slowKinds() []slowKind {
	return []slowKind{
		{"NAT gateway", "CreateNatGateway", "DescribeNatGateways", "natGatewayId", "<state>available<", "<state>pending<", natTime},
		{"load balancer", "CreateLoadBalancer", "DescribeLoadBalancers", "LoadBalancerArn", "<Code>active<", "<Code>provisioning<", balancerTime},
		{"instance", "RunInstances", "DescribeInstances", "instanceId", "<name>running<", "<name>pending<", instanceTime},
	}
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

// profile tells, in seconds from the start, where the time beyond the critical path went.
func (r *slowResources) profile(start time.Time) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var out strings.Builder
	for _, made := range r.made {
		seen := "never seen so"
		if !made.seenReady.IsZero() {
			seen = fmt.Sprintf("seen so at %.0f", made.seenReady.Sub(start).Seconds())
		}
		requested := made.requested.Sub(start)
		fmt.Fprintf(&out, "%s: requested at %.0f, ready at %.0f, %s\n", made.kind.name, requested.Seconds(), (requested + made.kind.delay).Seconds(), seen)
	}
	fmt.Fprintf(&out, "the end: %.0f", time.Since(start).Seconds())
	return out.String()
}

func (m samples) slowCloud(t *testing.T) {
	for name, backend := range map[string]string{slowTerraform: "terraform", slowCAPI: "capi"} {
		t.Run(backend, func(t *testing.T) {
			s := benchSite(t)
			var resources slowResources
			for _, kind := range slowKinds() {
				resources.delay(s.Cloud.Faults(), kind)
			}
			start := time.Now()
			m.timeApply(name, s, backend)
			t.Log("\n" + resources.profile(start))
		})
	}
}
