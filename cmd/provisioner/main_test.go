package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"provisioner/client"
	"provisioner/internal/model"
	"provisioner/stages"
)

// invoke runs the program in this process, off a terminal.
func invoke(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	code = run(t.Context(), append([]string{"provisioner"}, args...), streams{strings.NewReader(""), &out, &errOut})
	return code, out.String(), errOut.String()
}

func TestMisuseIsRefusedBeforeAnythingIsTouched(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"destroy now", exitOther, `unexpected argument "now"`},
		{"destroy bootstrapp --help", exitOther, `unexpected argument "bootstrapp"`},
		{"destroy --yes false", exitOther, `unexpected argument "false"`},
		{"destroy -- " + completionFlag, exitOther, "unexpected argument"},
		{"destroy --dry-run bootstrap", exitOther, "--dry-run is not taken before"},
		{"destroy bootstrap --dry-run", exitOther, "not defined"},
		{"destroy --dir=", exitOther, "--dir is empty"},
		{"destroy --destroy-timeout=0", exitOther, "above zero"},
		{"demolish", exitOther, `unknown command "demolish"`},
		{"status --log-level=loud", exitOther, "--log-level"},
		{"status --output=yaml", exitOther, "--output"},
		{"completion", exitOther, "SHELL is missing"},
		{"destroy --infra-id demo-x7k2p --region us-east-2", exitConfig, "needs --yes"},
		{"destroy --infra-id= --region us-east-2 --yes", exitConfig, "--infra-id"},
		{"destroy --infra-id * --region us-east-2 --yes", exitConfig, "--infra-id"},
		{"destroy --infra-id demo-x7k2p --yes", exitConfig, "either --region"},
		{"destroy --infra-id demo-x7k2p --region us-east-2 --yes --dir .", exitConfig, "not both"},
		{"destroy --region us-east-2", exitConfig, "go with --infra-id"},
		{"list", exitConfig, "either --region"},
		{"apply", exitConfig, "metadata.json"},
		{"destroy", exitConfig, "metadata.json"},
		{"destroy bootstrap", exitConfig, "metadata.json"},
		{"status", exitConfig, "pass --dir"},
	} {
		code, stdout, stderr := invoke(t, strings.Fields(tc.args)...)
		if code != tc.code || stdout != "" || !strings.Contains(stderr, tc.want) {
			t.Errorf("%s: exit %d, stdout %q, stderr %q; want %d and %q", tc.args, code, stdout, stderr, tc.code, tc.want)
		}
	}
	if left, _ := os.ReadDir("."); len(left) > 0 {
		t.Errorf("a refused command wrote %v", left)
	}
}

func storedRun(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join("..", "..", "stages", "testdata", "v1"))); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestStatusDrawsTheRunWithinEightyColumns(t *testing.T) {
	t.Chdir(storedRun(t))
	code, stdout, stderr := invoke(t, "status")
	for _, want := range []string{
		"Cluster demo-x7k2p is built", "Preserve mode", "demo-x7k2p-bootstrap  running",
		"wait-for-bootstrap " + strings.Repeat("█", timelineWidth) + "   45m0s  failed", "Next: provisioner apply\n",
	} {
		if code != exitOK || !strings.Contains(stdout, want) {
			t.Errorf("exit %d, no %q in:\n%s%s", code, want, stdout, stderr)
		}
	}
	for line := range strings.Lines(stdout) {
		if len([]rune(line)) > 80 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestJSONEndsWithOneResultWhereverTheFlagsStand(t *testing.T) {
	dir := storedRun(t)
	for _, tc := range []struct {
		args  []string
		code  int
		phase client.Phase
	}{
		{[]string{"--dir", dir, "--output", "json", "status"}, exitOK, client.PhaseProvisioned},
		{[]string{"--dir", "elsewhere", "status", "--output=json", "--dir", dir}, exitOK, client.PhaseProvisioned},
		{[]string{"--output=json", "destroy", "--dir", t.TempDir(), "bootstrap"}, exitConfig, ""},
		{[]string{"status", "--output", "json", "stray"}, exitOther, ""},
		{[]string{"--output", "text", "status", "-output", "json", "stray"}, exitOther, ""},
	} {
		code, stdout, _ := invoke(t, tc.args...)
		var got struct {
			Version, ExitCode int
			Event, Error      string
			Result            struct{ Phase client.Phase }
		}
		err := json.Unmarshal([]byte(stdout), &got)
		if err != nil || strings.Count(stdout, "\n") != 1 || code != tc.code || got.ExitCode != code || got.Version != 1 ||
			got.Event != "result" || got.Result.Phase != tc.phase || (got.Error == "") != (code == exitOK) {
			t.Errorf("%v: exit %d, %s (%v)", tc.args, code, stdout, err)
		}
	}
}

func TestOnlyAConfigErrorExitsWithThree(t *testing.T) {
	for want, failures := range map[int][]error{
		exitConfig:         {model.Refuse("cause")},
		exitInfrastructure: {&client.Error{Stage: stages.StageProvision}},
		exitBootstrap:      {&client.Error{Stage: stages.StageWait}},
		exitOther:          {&client.Error{Stage: stages.StagePreflight}, &client.Error{Stage: stages.StageDestroy}, errors.New("cause")},
	} {
		for _, err := range failures {
			if got := exitCode(t.Context(), err); got != want {
				t.Errorf("%#v: exit %d, want %d", err, got, want)
			}
		}
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errInterrupted)
	if got := exitCode(ctx, model.Refuse("cause")); got != exitInterrupted {
		t.Errorf("after a signal: exit %d", got)
	}
}

func TestFlagsMayFollowAnArgument(t *testing.T) {
	commands := []command{{name: "providers", subcommands: []command{{name: "add", argument: "NAME"}}}}
	got := argumentLast(strings.Fields("p --dir d providers add aws --binary b"), commands)
	if want := strings.Fields("p --dir d providers add --binary b aws"); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
