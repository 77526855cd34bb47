//go:build e2e && bench

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// How long resources take to become usable in the slow cloud. Control-plane
// machines need both a route out and api-int.
const (
	natTime, balancerTime, instanceTime = 60 * time.Second, 90 * time.Second, 15 * time.Second
	slowPath                            = max(natTime, balancerTime) + instanceTime
)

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
			for _, kind := range []slowKind{slowGateways(natTime), slowBalancers(balancerTime), slowInstances(instanceTime)} {
				resources.delay(s.Cloud.Faults(), kind)
			}
			start := time.Now()
			m.timeApply(name, s, backend)
			t.Log("\n" + resources.profile(start))
		})
	}
}
