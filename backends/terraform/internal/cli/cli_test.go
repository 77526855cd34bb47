package cli

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// As Terraform does, the script gives reasons only once it is interrupted.
const failingApply = `#!/bin/sh
[ "$1" = version ] && exec echo '{"terraform_version": "1.15.5"}'
[ "$1" = state ] && exec echo canary
finish() {
	echo '{"type": "apply_errored", "hook": {"action": "create", "resource": {"addr": "a.slow"}}}'
	echo '{"type": "diagnostic", "diagnostic": {"severity": "error", "address": "a.slow", "summary": "waiting: context canceled"}}'
	echo '{"type": "diagnostic", "diagnostic": {"severity": "error", "address": "a.bad", "summary": "denied", "detail": "by policy"}}'
	exit 1
}
trap finish INT
printf '{"@message": "%0200000d"}\nnot JSON\n' 0
echo '{"type": "apply_errored", "hook": {"action": "create", "resource": {"addr": "a.bad"}}}'
for _ in $(seq 600); do sleep 0.05; done
`

func TestApplyReportsTheFirstFailureAtOnce(t *testing.T) {
	dir, logged := t.TempDir(), &strings.Builder{}
	program := filepath.Join(dir, "terraform")
	if err := os.WriteFile(program, []byte(failingApply), 0o700); err != nil {
		t.Fatal(err)
	}
	c, err := New(t.Context(), program, dir, Environment(os.Environ()), slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelDebug})))
	if err != nil {
		t.Fatal(err)
	}
	var events []Event
	err = c.Apply(t.Context(), "", func(e Event) { events = append(events, e) })
	if diff := cmp.Diff(error(&Failure{Subject: "terraform", Address: "a.bad", Reason: "denied: by policy"}), err); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]Event{{Change{"a.bad", "create"}, Errored}}, events); diff != "" {
		t.Error(diff)
	}
	if pulled, err := c.PullState(t.Context()); err != nil || string(pulled) != "canary\n" || strings.Contains(logged.String(), "canary") {
		t.Errorf("the state %q (%v) was not pulled, or was logged", pulled, err)
	}
}

func TestLockIsReadFromColouredOutput(t *testing.T) {
	output := "exit status 1\n\x1b[31m╷\x1b[0m\n\x1b[31m│\x1b[0m \x1b[1m\x1b[31mError: \x1b[0mError acquiring the state lock\n"
	for _, line := range []string{"Lock Info:", "  ID:        a-1", "  Who:       me@host", "  Created:   2026-01-02 03:04:05.000000006 +0000 UTC"} {
		output += "\x1b[31m│\x1b[0m \x1b[0m" + line + "\n"
	}
	failure, _ := errors.AsType[*Failure](explain(t.Context(), "push", errors.New(output)))
	if diff := cmp.Diff(&Lock{"a-1", "me@host", time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)}, LockIn(failure)); diff != "" {
		t.Error(diff)
	}
}

func TestPassing(t *testing.T) {
	for reason, want := range map[string]bool{
		"exceeded maximum number of attempts, 12, StatusCode: 503, api error RequestLimitExceeded":      true,
		"api error InvalidSubnet.Conflict: The CIDR '10.0.0.0/19' conflicts with another subnet":        true,
		"api error InvalidPermission.Duplicate: the specified rule already exists":                      true,
		"creating Route53 Hosted Zone: InvalidVPCId: The VPC ID is invalid":                             true,
		"creating ELBv2 Listener: TargetGroupNotFound: Target groups not found":                         true,
		"NoSuchEntity: The role with name demo-master-role cannot be found.":                            true,
		"EntityAlreadyExists: Role with name demo-master-role already exists.":                          true,
		"Tried to create resource record set [name='api.example.test.'] but it already exists":          true,
		"api error InvalidRouteTableID.NotFound: The routeTable ID 'rtb-1' does not exist":              true,
		`Post "https://network.example.test/v2.0/ports": EOF`:                                           true,
		"Expected HTTP response code [201 202] when accessing [POST ports], but got 502 instead":        true,
		"StatusCode: 403, api error UnauthorizedOperation: You are not authorized":                      false,
		"StatusCode: 400, api error AddressLimitExceeded: The maximum number of addresses":              false,
		"StatusCode: 400, api error InvalidAMIID.NotFound: The image id does not exist":                 false,
		"StatusCode: 500, api error InsufficientInstanceCapacity":                                       false,
		`but got 409 instead: {"NeutronError": {"type": "OverQuota", "message": "Quota exceeded"}}`:     false,
		"connection error, retries exhausted. Last error was: x509: certificate signed by unknown one":  false,
		"Error acquiring the state lock: ConditionalRequestConflict\nLock Info:\n  ID: 1\n  Who: a@b\n": false,
	} {
		if got := (&Failure{Reason: reason}).Passing(); got != want {
			t.Errorf("Passing is %t for %s", got, reason)
		}
	}
}

func TestEnvironment(t *testing.T) {
	here, _ := os.Getwd()
	got := Environment([]string{
		"TF_CLI_ARGS_apply=-destroy", "TF_VAR_region=x", "TF_DATA_DIR=/x", "TF_LOG=trace", "TF_WORKSPACE=x", "TF_REATTACH_PROVIDERS={}",
		"TF_CLI_CONFIG_FILE=rc", "TF_HTTP_PASSWORD=a=b", "HTTPS_PROXY=p", "GOGC=50", "A=1", "A=2", "TMPDIR=/" + strings.Repeat("x", 90),
	})
	want := map[string]string{
		"TF_CLI_CONFIG_FILE": filepath.Join(here, "rc"), "TF_HTTP_PASSWORD": "a=b", "HTTPS_PROXY": "p", "GOGC": "50", "A": "2",
		"TMPDIR": ".", "CHECKPOINT_DISABLE": "1",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
