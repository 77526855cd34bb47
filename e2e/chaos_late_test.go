//go:build e2e

package e2e

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
)

var (
	launches = faults.Action("RunInstances", "POST servers")
	// createAction leaves out tags, and the actions on an OpenStack server or volume.
	createAction = regexp.MustCompile(`^(Create[^T]|CreateTargetGroup|Allocate|POST \S+$)`)
)

// lateCall is a create that the cloud accepted from a run that was then killed.
// It lands when a later run, which has looked and not found it, asks for the same.
type lateCall struct {
	action string
	caller *running
	// land returns once the cloud has acted.
	land func()
}

// keepBack kills a call's sender, and holds the call until it is to land.
func (k *killer) keepBack(x *faults.Exchange, victim *running) {
	due, landed := make(chan struct{}), make(chan struct{})
	k.mu.Lock()
	k.late = append(k.late, lateCall{x.Call.Action, victim, sync.OnceFunc(func() { close(due); <-landed })})
	k.mu.Unlock()
	victim.signal(syscall.SIGKILL)
	k.calls.RUnlock() // the next run does not wait for this call
	defer k.calls.RLock()
	defer close(landed)
	<-due
	x.Forward()
}

// landLate lets the calls land that were kept back and pass the test.
func (k *killer) landLate(test func(lateCall) bool) {
	k.mu.Lock()
	due := slices.DeleteFunc(slices.Clone(k.late), func(c lateCall) bool { return !test(c) })
	k.mu.Unlock()
	for _, call := range due {
		call.land()
	}
}

// chooseLatePoints has one point for each kind of create, but for machines.
func chooseLatePoints(random *rand.Rand, calls []faults.Call, count int) []killPoint {
	creates := slices.DeleteFunc(slices.Clone(calls), func(c faults.Call) bool { return launches(c) || !createAction.MatchString(c.Action) })
	points := chooseKillPoints(random, creates, count)
	for i := range points {
		points[i].signal, points[i].moment = syscall.SIGKILL, late
	}
	return points
}

// No command deletes a control-plane machine, so a second one must be named.
func runWithLateMachine(t *testing.T, p pair) {
	s, before := p.newSite(t, true)
	name := s.InfraID + "-master-0"
	k := newKiller(s, launches, faults.Mentions(name))
	k.pending = []killPoint{{"RunInstances", 1, syscall.SIGKILL, late}, {"POST servers", 1, syscall.SIGKILL, late}}
	apply := append(p.applyArgs(), "--no-wait")
	if o, struck := k.runOnce(apply); struck == nil {
		t.Fatalf("apply asked for no machine:\n%s", o.output())
	}
	o, _ := k.runOnce(apply)
	switch twins := s.snapshot().Where(func(r sandbox.Resource) bool { return r.Kind == sandbox.KindMachine && r.Name == name }); len(twins) {
	case 1: // the cloud refused the second request, as the first had taken its port
		if o.code != 0 {
			t.Errorf("apply: exit %d\n%s", o.code, o.output())
		}
	case 2:
		wantText(t, o.output(), twins[0].ID, twins[1].ID)
		wantText(t, s.run(0, "status", "--live").stdout, "Duplicate", twins[0].ID, twins[1].ID)
	default:
		t.Errorf("the machines named %s are %v\n%s", name, twins, o.output())
	}
	s.run(0, "destroy", "--include-data")
	s.wantCloud(before, "after destroy")
}
