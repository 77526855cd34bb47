package main

import (
	"context"
	"errors"
	"strings"
	"testing"

	"provisioner/backends"
	"provisioner/client"
	"provisioner/stages"
)

// failWith runs the real command line over a client that ended as given.
func failWith(t *testing.T, args string, cluster *client.Cluster, failure error) (stdout, stderr string) {
	t.Helper()
	run := func(_ context.Context, s *session) (*result, error) {
		return s.summarize(cluster, failure), failure
	}
	apply, destroy := applyCommand(), destroyCommand()
	apply.run, destroy.run, destroy.subcommands[0].run = run, run, run
	var out, errOut strings.Builder
	runOneOf(t.Context(), []command{apply, destroy}, strings.Fields("provisioner "+args), streams{nil, &out, &errOut})
	return out.String(), errOut.String()
}

func TestAFailedRunEndsWithWhatExistsAndWhatComesNext(t *testing.T) {
	const id, again = "demo-x7k2p", "Next: " + nextAfterMending + "\n"
	broken := errors.New("broken")
	at := func(phase client.Phase) *client.Cluster {
		return &client.Cluster{InfraID: id, Phase: phase, Preserved: phase == client.PhaseBootstrapped, Machines: []backends.Machine{
			{Name: id + "-master-0", Role: backends.RoleControlPlane, State: "running"},
			{Name: id + "-bootstrap", Role: backends.RoleBootstrap, State: "running", PublicAddress: "203.0.113.9"},
		}}
	}
	fresh, built, kept := at(client.PhaseNotApplied), at(client.PhaseProvisioned), at(client.PhaseBootstrapped)
	for _, tc := range []struct {
		args        string
		cluster     *client.Cluster
		failure     error
		holds, ends string
	}{
		{"apply --backend=capi", fresh, broken, "nothing made or deleted", again},
		{"apply", built, broken, "demo-x7k2p-bootstrap", "remove it: provisioner destroy\nNext: provisioner apply\n"},
		{"apply --no-wait", built, broken, "is built", again},
		{"destroy", kept, broken, "is up", "Next: provisioner destroy\n"},
		{"destroy", kept, stages.ErrPreserved, "Preserve mode", "Next: provisioner destroy --include-bootstrap\n"},
		{"destroy", built, stages.ErrDeclined, "is built", "203.0.113.9\n"},
		{"destroy --infra-id demo-x7k2p", at(client.PhaseDestroying), broken, "partly destroyed", again},
		{"destroy bootstrap", built, stages.ErrNotComplete, "is built", "Next: provisioner apply\n"},
		{"destroy bootstrap", kept, broken, "is up", "Next: provisioner destroy bootstrap\n"},
	} {
		if stdout, stderr := failWith(t, tc.args, tc.cluster, tc.failure); !strings.Contains(stdout, tc.holds) || !strings.HasSuffix(stdout, tc.ends) {
			t.Errorf("%s, %v: want %q and at the end %q:\n%s%s", tc.args, tc.failure, tc.holds, tc.ends, stdout, stderr)
		}
	}
	stdout, stderr := failWith(t, "apply", nil, broken)
	if stdout != "" || !strings.Contains(stderr, "changed nothing in the cloud") {
		t.Errorf("without a result:\n%s%s", stdout, stderr)
	}
}
