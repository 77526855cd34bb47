//go:build e2e

package e2e

import (
	"slices"
	"sync/atomic"
	"time"

	"provisioner/internal/sandbox/faults"
)

// spoilFirst applies a fault to the first call of each action. The test fails
// if one is never called, since it would then not show what it claims to.
func (s *site) spoilFirst(fault faults.Fault, actions ...string) {
	proxy := s.Cloud.Faults()
	for _, action := range actions {
		proxy.Inject(fault, faults.Action(action), faults.Nth(1))
		s.t.Cleanup(func() {
			if !s.t.Failed() && !slices.ContainsFunc(proxy.Calls(), faults.Action(action)) {
				s.t.Errorf("%s was never called, so its fault never struck", action)
			}
		})
	}
}

// runRefused runs a command that must fail with exit 4 while the cloud refuses
// an action. It also returns how long the command went on after the first refusal.
func (s *site) runRefused(action string, refusal faults.Fault, args ...string) (outcome, time.Duration) {
	s.t.Helper()
	var first atomic.Pointer[time.Time]
	defer s.Cloud.Faults().Inject(func(x *faults.Exchange) {
		first.CompareAndSwap(nil, new(time.Now()))
		refusal(x)
	}, faults.Action(action))()
	o := s.run(4, args...)
	if first.Load() == nil {
		s.t.Fatalf("the command failed before it called %s:\n%s", action, o.output())
	}
	return o, time.Since(*first.Load())
}
