package terraform

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"provisioner/backends"
	"provisioner/internal/workdir"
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

func TestLocalStateIsLockedWithoutTerraform(t *testing.T) {
	r := newRig(t, recordedCluster, Options{})
	noError(t, errors.Join(r.Lock(t.Context(), "", nil), r.Forget(t.Context())))
	r.wantCommands("")
}

func (r rig) holderPID() int {
	pid, err := strconv.Atoi(strings.TrimSpace(r.read("hold.pid")))
	noError(r.t, err)
	return pid
}

func TestTheLockIsHeldUntilClose(t *testing.T) {
	// A strict backend takes a write only from the lock's holder.
	for strict, commands := range map[bool]string{false: "init hold state state", true: "init hold state state state hold"} {
		r := newRig(t, "", Options{StateBackend: "s3"})
		if r.answer("state.out", recordedCluster); strict {
			r.answer("strict")
		}
		noError(t, r.Lock(t.Context(), "", func(err error) { t.Error(err) }))
		_, err := r.CollectState(t.Context())
		noError(t, err)
		r.wantStored("i-2")
		r.wantCommands(commands)
		noError(t, syscall.Kill(r.holderPID(), 0))
		if noError(t, r.Close()); syscall.Kill(r.holderPID(), 0) == nil {
			t.Error("the holder outlives Close")
		}
	}
}

func TestADeadHolderIsReportedAndItsLockBrokenNextTime(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	lost := make(chan error, 1)
	noError(t, r.Lock(t.Context(), "", func(err error) { lost <- err }))
	var asked attempt
	_, err := workdir.ReadJSON(r.attemptPath(), attemptVersion, &asked)
	noError(t, errors.Join(err, syscall.Kill(r.holderPID(), syscall.SIGKILL)))
	wantError(t, <-lost, "lock is no longer held")
	noError(t, r.Close())

	r.answer("hold.once", fmt.Sprintf("Error: StatusCode: 412\nLock Info:\n  ID: lock-1\n  Who: me@%s\n  Created: %s", asked.Host, asked.Start.UTC()))
	noError(t, r.Lock(t.Context(), "", nil))
	r.wantCommands("init hold init hold force-unlock hold")
}

func TestAStateOutOfReachIsOnlyWarnedOfAndTriedOnce(t *testing.T) {
	for failing, commands := range map[string]string{"init": "init", "hold": "init hold", "state": "init hold state", "program": ""} {
		r := newRig(t, "", Options{StateBackend: "s3"})
		var log strings.Builder
		r.job.Log = slog.New(slog.NewTextHandler(&log, nil))
		if r.answer(failing+".once", "Error: StatusCode: 503"); failing == "program" {
			noError(t, os.Remove(r.options.Program))
		}
		if err := r.Lock(t.Context(), "", nil); errors.Is(err, backends.ErrLocked) || (err == nil) != (failing == "state") {
			t.Errorf("with a failing %s, Lock gave %v", failing, err)
		}
		noError(t, errors.Join(r.Suspend(t.Context()), r.Forget(t.Context())))
		if r.wantCommands(commands); !strings.Contains(log.String(), "was not emptied") {
			t.Errorf("with a failing %s, the log is %q", failing, &log)
		}
	}
}
