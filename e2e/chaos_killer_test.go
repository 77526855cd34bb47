//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"provisioner/internal/sandbox/faults"
)

// killPoint is the nth call of an action, counted over all runs of a command.
// Unlike a place among all calls, that means the same however calls interleave.
type killPoint struct {
	action string
	nth    int
	signal syscall.Signal
	moment moment
}

// moment is when the signal comes, against the cloud's acting on the call.
type moment string

const (
	early moment = "before"
	// unanswered lets the cloud act first, and keeps the reply back.
	unanswered moment = "after"
	// late lets the cloud act only once the next run has looked.
	late moment = "long before the landing of"
)

func (p killPoint) String() string {
	return fmt.Sprintf("signal %d %s call %d of %s", p.signal, p.moment, p.nth, p.action)
}

// chooseKillPoints gives each action the same chance, since most calls are rules and tags.
func chooseKillPoints(random *rand.Rand, calls []faults.Call, count int) []killPoint {
	var actions []string
	times := map[string]int{}
	for _, call := range calls {
		if call.Status < http.StatusBadRequest { // how often a refusal repeats is a matter of timing
			actions = append(actions, call.Action)
			times[call.Action]++
		}
	}
	slices.Sort(actions)
	actions = slices.Compact(actions)
	random.Shuffle(len(actions), func(i, j int) { actions[i], actions[j] = actions[j], actions[i] })

	signals := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGKILL}
	moments := []moment{early, unanswered, unanswered}
	var points []killPoint
	for _, action := range actions[:min(count, len(actions))] {
		points = append(points, killPoint{action, 1 + random.IntN(times[action]), signals[random.IntN(len(signals))], moments[random.IntN(len(moments))]})
	}
	return points
}

// killer stands in a site's fault proxy and signals its commands.
type killer struct {
	site *site
	// history tells of each kill so far.
	history []string
	// calls is held for reading by each mutating call that is under way.
	calls sync.RWMutex

	mu      sync.Mutex
	pending []killPoint
	seen    map[string]int
	victim  *running
	struck  *killPoint
	late    []lateCall
}

// newKiller sees the mutating calls that match.
func newKiller(s *site, matches ...faults.Match) *killer {
	k := &killer{site: s, seen: map[string]int{}}
	s.Cloud.Faults().Inject(k.intercept, append(matches, faults.Mutating)...)
	s.t.Cleanup(func() { k.landLate(func(lateCall) bool { return true }) })
	return k
}

func (k *killer) intercept(x *faults.Exchange) {
	k.calls.RLock()
	defer k.calls.RUnlock()
	point, victim := k.due(x.Call.Action)
	if point == nil {
		k.landLate(func(c lateCall) bool { return c.action == x.Call.Action && c.caller != victim })
		x.Forward()
		return
	}
	if point.moment == late {
		k.keepBack(x, victim)
		return
	}
	strike := func() {
		victim.signal(point.signal)
		time.Sleep(time.Second) // for it to take effect, in the children too
	}
	if point.moment == unanswered {
		faults.After(func(faults.Call) { strike() })(x)
		return
	}
	if strike(); point.signal == syscall.SIGKILL {
		panic(http.ErrAbortHandler)
	}
	x.Forward()
}

// due takes the kill point that a call has reached, unless this run has had one.
func (k *killer) due(action string) (*killPoint, *running) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.seen[action]++
	at := slices.IndexFunc(k.pending, func(p killPoint) bool { return p.action == action && p.nth <= k.seen[action] })
	if at < 0 || k.struck != nil {
		return nil, k.victim
	}
	k.struck = new(k.pending[at])
	k.struck.nth = k.seen[action]
	k.pending = slices.Delete(k.pending, at, at+1)
	return k.struck, k.victim
}

// runToEnd repeats a command until a run meets no kill point. That run must succeed.
func (k *killer) runToEnd(points []killPoint, args ...string) {
	t := k.site.t
	t.Helper()
	k.mu.Lock()
	k.pending, k.seen = points, map[string]int{}
	k.mu.Unlock()
	for {
		o, struck := k.runOnce(args)
		if struck == nil {
			if o.code != 0 {
				t.Fatalf("%s: exit %d\n%s\nThe stand-in machines say: %v", args[0], o.code, o.output(), k.site.Verdict())
			}
			return
		}
		k.history = append(k.history, fmt.Sprintf("%s: %s", args[0], struck))
		t.Log(k.history[len(k.history)-1])
		// A signal at the very last call may find nothing left to interrupt.
		if struck.signal != syscall.SIGKILL && o.code != 8 && o.code != 0 {
			t.Errorf("after %s, %s exited %d, want 8\n%s", struck, args[0], o.code, o.output())
		}
	}
}

// unreached returns the kill points that the last command left, for the next one.
func (k *killer) unreached() []killPoint {
	k.mu.Lock()
	defer k.mu.Unlock()
	points := slices.Clone(k.pending)
	for i := range points {
		points[i].nth -= k.seen[points[i].action]
	}
	return points
}

func (k *killer) runOnce(args []string) (outcome, *killPoint) {
	k.mu.Lock()
	victim := k.site.start(args...)
	k.victim, k.struck = victim, nil
	k.mu.Unlock()
	o := victim.wait()

	// The next run begins once the cloud has finished the calls that it had accepted.
	k.calls.Lock()
	defer k.calls.Unlock()
	return o, k.struck
}
