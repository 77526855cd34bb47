package terraform

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// wantStored checks the one revision that was pushed over one with serial 7.
func (r rig) wantStored(ids ...string) {
	r.t.Helper()
	pushed := r.read("pushed")
	for _, want := range append(ids, `"serial": 8`, `"lineage": "l"`) {
		if strings.Count(pushed, want) != 1 {
			r.t.Errorf("%s was not stored once in\n%s", want, pushed)
		}
	}
	if strings.Contains(pushed, "canary") {
		r.t.Errorf("user data was stored in\n%s", pushed)
	}
}

func TestSharedStateGetsNoUserDataHoweverTheWorkEnds(t *testing.T) {
	for _, attribute := range []string{"user_data", "user_data_base64"} {
		r := newRig(t, "", Options{StateBackend: "s3"})
		r.answer("state.out", `{"version": 4, "serial": 7, "lineage": "l"}`)
		made := strings.NewReplacer("user_data_base64", attribute, `"serial": 7`, `"serial": 70`).Replace(recordedCluster)
		ctx, cancel := context.WithCancel(t.Context())
		wantError(t, r.withState(ctx, func(ctx context.Context) error {
			cancel()
			return errors.Join(os.WriteFile(r.localStatePath(), []byte(made), 0o600), ctx.Err())
		}), "canceled")
		r.wantStored("vpc-1", "i-1", "i-2")
		noError(t, r.Close())
		if left, _ := os.ReadDir(r.job.DataDir); len(left) != 1 || left[0].Name() != filepath.Base(r.storePath()) {
			t.Errorf("the data directory holds %v", left)
		}
	}
}

func TestPlansAndAppliesNeverReachSharedState(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	r.answer("state.out", recordedCluster)
	noError(t, r.Provision(t.Context()))
	r.wantCommands("init init hold state plan apply state")
	if backend := r.read("planned/" + backendFile); !strings.Contains(backend, `"local"`) {
		t.Errorf("the plan's backend is %s", backend)
	}
	r.wantStored("i-2")
}

func TestUserDataThatAnEarlierReleaseSharedIsTakenOut(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	r.answer("state.out", recordedCluster)
	_, err := r.CollectState(t.Context())
	noError(t, err)
	r.answer("state.out", r.read("pushed"))
	_, err = r.CollectState(t.Context())
	noError(t, err)
	r.wantStored("vpc-1", "i-1", "i-2", "192.0.2.1")
}

func TestWorkStopsWhenTheLocksHolderDies(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	wantError(t, r.withState(t.Context(), func(ctx context.Context) error {
		pid, err := strconv.Atoi(strings.TrimSpace(r.read("hold.pid")))
		noError(t, err)
		noError(t, syscall.Kill(pid, syscall.SIGKILL))
		<-ctx.Done()
		return context.Cause(ctx)
	}), "lock is no longer held")
}
