package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// plain names a call by its path. Only POST mutates.
type plain struct{}

func (plain) Describe(r *http.Request, call *Call) {
	call.Action, call.Mutating = r.URL.Path[1:], r.Method == http.MethodPost
}

func (plain) Refuse(w http.ResponseWriter, _ Call, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprint(w, code)
}

func (p plain) Throttle(w http.ResponseWriter, call Call) {
	p.Refuse(w, call, http.StatusTooManyRequests, "slow")
}

// rig is a proxy before a cloud that echoes each body and remembers each action.
type rig struct {
	*Proxy
	server *httptest.Server
	mu     sync.Mutex
	acted  []string
}

func newRig(t *testing.T) *rig {
	r := &rig{Proxy: New(plain{})}
	r.server = httptest.NewServer(r.Wrap(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.acted = append(r.acted, request.URL.Path[1:])
		fmt.Fprint(w, string(body))
	})))
	t.Cleanup(r.server.Close)
	return r
}

func (r *rig) actions() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.acted)
}

// call returns the status and body, or "lost".
func (r *rig) call(ctx context.Context, method, action, body string) string {
	request, _ := http.NewRequestWithContext(ctx, method, r.server.URL+"/"+action, strings.NewReader(body))
	reply, err := r.server.Client().Do(request)
	if err != nil {
		return "lost"
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(text))
}

func TestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		fault Fault
		reply string
		acts  bool
	}{
		"fail":     {Fail(http.StatusForbidden, "Denied"), "403 Denied", false},
		"throttle": {Throttle, "429 slow", false},
		"drop":     {DropReply, "lost", true},
		"rewrite":  {Rewrite(func(_ Call, body []byte) []byte { return append(body, " and more"...) }), "200 body and more", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			remove := r.Inject(c.fault, Action("make"))
			if got := r.call(t.Context(), http.MethodPost, "make", "body"); got != c.reply || (len(r.actions()) == 1) != c.acts {
				t.Errorf("the client got %q and the cloud did %v", got, r.actions())
			}
			remove()
			if got := r.call(t.Context(), http.MethodPost, "make", "body"); got != "200 body" {
				t.Errorf("with the fault removed, the client got %q", got)
			}
		})
	}
}

func TestHooksSurroundTheNthMutatingCall(t *testing.T) {
	r := newRig(t)
	seen := make(chan string, 10)
	note := func(c Call) { seen <- fmt.Sprint(c.Action, c.Mutation, r.actions()) }
	r.Inject(Before(note), Mutating, Nth(2))
	r.Inject(After(note), Mutating, Nth(2))
	r.call(t.Context(), http.MethodPost, "a", "")
	r.call(t.Context(), http.MethodGet, "read", "")
	r.call(t.Context(), http.MethodPost, "b", "")
	r.call(t.Context(), http.MethodPost, "c", "")
	if len(seen) != 2 || <-seen != "b2 [a read]" || <-seen != "b2 [a read b]" {
		t.Error("the hooks did not run once each, just before and after the second mutation")
	}
	if later := r.MutationsAfter(2); len(later) != 1 || later[0].Action != "c" {
		t.Errorf("after the second mutation came %v", later)
	}
}

func TestHeldCallWaitsForItsRelease(t *testing.T) {
	r := newRig(t)
	arrived, release, replied := make(chan Call), make(chan struct{}), make(chan string)
	r.Inject(Before(func(c Call) { arrived <- c }), Action("slow"))
	r.Inject(Hold(release), Action("slow"))
	go func() { replied <- r.call(t.Context(), http.MethodPost, "slow", "") }()
	<-arrived
	r.call(t.Context(), http.MethodPost, "quick", "")
	close(release)
	if got := <-replied; got != "200 " || !slices.Equal(r.actions(), []string{"quick", "slow"}) {
		t.Errorf("the client got %q and the cloud did %v", got, r.actions())
	}
}

func TestDelayedCallArrivesLate(t *testing.T) {
	const delay = 100 * time.Millisecond
	r, start := newRig(t), time.Now()
	r.Inject(Delay(delay))
	if got := r.call(t.Context(), http.MethodPost, "make", "body"); got != "200 body" || time.Since(start) < delay {
		t.Errorf("the client got %q after %s", got, time.Since(start))
	}
}

func TestUploadsPassWhole(t *testing.T) {
	r, upload := newRig(t), strings.Repeat("x", 3*keptBody)
	if got := r.call(t.Context(), http.MethodPost, "upload", upload); got != "200 "+upload {
		t.Errorf("%d of %d bytes came back", len(got), len(upload))
	}
}

func TestShareFollowsItsSeed(t *testing.T) {
	first, second, matched := Share(0.3, 7), Share(0.3, 7), 0
	for range 1000 {
		chosen := first(Call{})
		if chosen != second(Call{}) {
			t.Fatal("one seed chose differently")
		}
		if chosen {
			matched++
		}
	}
	if matched < 250 || matched > 350 {
		t.Errorf("%d of 1000 calls matched", matched)
	}
}
