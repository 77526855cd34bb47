package main

import (
	"context"
	"errors"
	"strings"
	"testing"

	"provisioner/stages"
)

// failWith runs the real command line over a runner that ended as given.
func failWith(t *testing.T, args string, journal stages.Journal, failure error) (stdout, stderr string) {
	t.Helper()
	run := func(_ context.Context, s *session) (result, error) {
		runner := &stages.Runner{Dir: s.dir, InfraID: "demo-x7k2p"}
		return s.summarize(runner, &stages.Result{Journal: journal}, failure), failure
	}
	apply, destroy := applyCommand(), destroyCommand()
	apply.run, destroy.run, destroy.subcommands[0].run = run, run, run
	var out, errOut strings.Builder
	runOneOf(t.Context(), []command{apply, destroy}, strings.Fields("provisioner "+args), streams{nil, &out, &errOut})
	return out.String(), errOut.String()
}

func TestAFailedRunEndsWithWhatExistsAndWhatComesNext(t *testing.T) {
	t.Chdir(storedRun(t))
	const id, again = "demo-x7k2p", "Next: " + nextAfterMending + "\n"
	broken := errors.New("broken")
	fresh := stages.Journal{InfraID: id}
	built := stages.Journal{InfraID: id, Backend: backendCAPI, Marks: []stages.Mark{stages.MarkProvisioned}}
	kept := stages.Journal{InfraID: id, Backend: backendCAPI, Marks: []stages.Mark{stages.MarkBootstrapComplete, stages.MarkPreserved}}
	for _, tc := range []struct {
		args        string
		journal     stages.Journal
		failure     error
		holds, ends string
	}{
		{"apply --backend=capi", fresh, broken, "nothing made or deleted", again},
		{"apply", built, broken, "demo-x7k2p-bootstrap", "remove it: provisioner destroy\nNext: provisioner apply\n"},
		{"apply --no-wait", built, broken, "is built", again},
		{"destroy", kept, broken, "is up", "Next: provisioner destroy\n"},
		{"destroy", kept, stages.ErrPreserved, "Preserve mode", "Next: provisioner destroy --include-bootstrap\n"},
		{"destroy", built, stages.ErrDeclined, "is built", "203.0.113.9\n"},
		{"destroy --infra-id demo-x7k2p", stages.Journal{InfraID: id, Destroying: true}, broken, "partly destroyed", again},
		{"destroy bootstrap", built, stages.ErrNotComplete, "is built", "Next: provisioner apply\n"},
		{"destroy bootstrap", kept, broken, "is up", "Next: provisioner destroy bootstrap\n"},
	} {
		if stdout, stderr := failWith(t, tc.args, tc.journal, tc.failure); !strings.Contains(stdout, tc.holds) || !strings.HasSuffix(stdout, tc.ends) {
			t.Errorf("%s, %v: want %q and at the end %q:\n%s%s", tc.args, tc.failure, tc.holds, tc.ends, stdout, stderr)
		}
	}
	stdout, stderr := failWith(t, "apply", stages.Journal{InfraID: "another"}, broken)
	if stdout != "" || !strings.Contains(stderr, "changed nothing in the cloud") {
		t.Errorf("with another cluster's journal:\n%s%s", stdout, stderr)
	}
}

func TestAnInterruptionDoesNotHideAFailedCollection(t *testing.T) {
	stopped := &stages.Error{Stage: stages.StageWait, Err: context.Canceled}
	unsaved := &stages.Error{Stage: stages.StageCollect, Err: errors.New("no space left")}
	if got := failedCollection(errors.Join(errors.Join(stopped, unsaved))); !errors.Is(got, unsaved) {
		t.Errorf("got %v", got)
	}
	if got := failedCollection(errors.Join(stopped)); got != nil {
		t.Errorf("got %v", got)
	}
}
