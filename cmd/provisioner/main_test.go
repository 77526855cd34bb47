package main

import (
	"context"
	"errors"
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
	code = run(t.Context(), allCommands(), append([]string{"provisioner"}, args...), streams{strings.NewReader(""), &out, &errOut})
	return code, out.String(), errOut.String()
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
