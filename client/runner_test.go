package client

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"testing"

	"provisioner/internal/cloud"
	"provisioner/internal/model"
	"provisioner/internal/sweep"
)

type policyRecorder struct {
	cloud.Cloud
	used *sweep.Policy
}

func (c policyRecorder) Destroy(_ context.Context, policy sweep.Policy) (*model.State, error) {
	*c.used = policy
	return &model.State{}, nil
}

func TestAVolumeGoesOnlyIfItWasDeleteBeforeAndAfterTheQuestion(t *testing.T) {
	for name, tc := range map[string]struct {
		again, want map[string]string
		err         error
	}{
		"changed": {
			again: map[string]string{"same": "Delete", "spared": "Retain", "shown as kept": "Delete"},
			want:  map[string]string{"same": "Delete", "spared": "Retain"},
		},
		"silent": {err: errors.New("no answer"), want: map[string]string{}},
	} {
		var used sweep.Policy
		c := &runnerCloud{
			Cloud: policyRecorder{used: &used}, askAgain: true, log: slog.New(slog.DiscardHandler),
			policy: sweep.Policy{Reclaim: map[string]string{"same": "Delete", "spared": "Delete", "shown as kept": "Retain"}},
			ask:    func(context.Context) (map[string]string, error) { return tc.again, tc.err },
		}
		if err := c.Destroy(t.Context()); err != nil || used.Reclaim == nil || !maps.Equal(used.Reclaim, tc.want) {
			t.Errorf("%s: the sweep went by %v, error %v", name, used.Reclaim, err)
		}
	}
}
