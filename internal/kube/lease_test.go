package kube

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/kubernetes/typed/coordination/v1/fake"
	clienttesting "k8s.io/client-go/testing"
)

// leaseServer holds one Lease, which begins with no holder.
type leaseServer struct {
	t      *testing.T
	lease  metav1.ObjectMeta
	client *fake.FakeCoordinationV1
	away   atomic.Bool
}

func newLeaseServer(t *testing.T) *leaseServer {
	s := &leaseServer{t: t, lease: metav1.ObjectMeta{Namespace: "guests", Name: "lock"}, client: &fake.FakeCoordinationV1{Fake: &clienttesting.Fake{}}}
	s.client.AddReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return s.away.Load(), nil, errors.New("no answer")
	})
	s.client.AddReactor("*", "*", clienttesting.ObjectReaction(clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())))
	if _, err := s.client.Leases("guests").Create(t.Context(), &coordinationv1.Lease{ObjectMeta: s.lease}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *leaseServer) take(holder string, within time.Duration) *Lease {
	s.t.Helper()
	start := time.Now()
	lease, err := takeLease(s.t.Context(), s.client, s.lease, holder)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(lease.stop)
	if took := time.Since(start); took > within {
		s.t.Errorf("%s waited %s", holder, took)
	}
	return lease
}

func (s *leaseServer) wantHeldBy(holder string) {
	s.t.Helper()
	start := time.Now()
	_, err := takeLease(s.t.Context(), s.client, s.lease, "a newcomer")
	if held, ok := errors.AsType[*HeldError](err); !ok || held.Holder != holder || time.Since(start) > 0 {
		s.t.Errorf("got %v after %s, want it held by %s at once", err, time.Since(start), holder)
	}
}

func TestALeaseIsKeptUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newLeaseServer(t)
		lease := s.take("first", 0)
		time.Sleep(10 * LeaseDuration)
		s.wantHeldBy("first")
		if err := lease.Release(); err != nil {
			t.Fatal(err)
		}
		if left, err := s.client.Leases("guests").List(t.Context(), metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
			t.Errorf("left %v, %v", left, err)
		}
	})
}

func TestAKilledHolderReturnsAtOnceAndOthersAfterTheLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newLeaseServer(t)
		s.take("first", 0).stop()
		s.wantHeldBy("first")
		first := s.take("first", 0)
		first.stop()
		time.Sleep(LeaseDuration)
		s.take("second", takeTimeout)
		if err := first.Release(); err != nil {
			t.Fatal(err)
		}
		s.wantHeldBy("second")
	})
}

func TestAHolderThatIsCutOffStopsBeforeTheLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newLeaseServer(t)
		lease := s.take("first", 0)
		s.away.Store(true)
		start := time.Now()
		<-lease.Held().Done()
		if took := time.Since(start); took < retryFor || took >= LeaseDuration {
			t.Errorf("it stopped after %s", took)
		}
	})
}
