//go:build e2e

package terraform

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"provisioner/backends/terraform/internal/state"
)

func TestEachProgramLocksAndMendsASharedState(t *testing.T) {
	// As an earlier release stored it, with the bootstrap machine's user data.
	earlier := strings.ReplaceAll(recordedCluster, `"mode":`, `"provider": "provider[\"registry.terraform.io/hashicorp/aws\"]", "mode":`)
	for _, name := range []string{"terraform", "tofu"} {
		t.Run(name, func(t *testing.T) {
			program, err := exec.LookPath(name)
			noError(t, err)
			path := filepath.Join(t.TempDir(), "team.tfstate")
			noError(t, os.WriteFile(path, []byte(earlier), 0o600))
			options := Options{StateBackend: "local", StateConfig: map[string]string{"path": path}}
			first, second := newRig(t, "", options), newRig(t, "", options)
			first.options.Program, second.options.Program = program, program
			wantStored := func(instances int) {
				t.Helper()
				content, err := os.ReadFile(path)
				noError(t, err)
				stored, err := state.Parse(content)
				if noError(t, err); len(stored.Instances) != instances || strings.Contains(string(content), "canary") {
					t.Errorf("want %d instances and no user data in\n%s", instances, content)
				}
			}

			_, err = second.CollectState(t.Context())
			noError(t, err)
			wantStored(3)

			noError(t, first.withState(t.Context(), func(context.Context) error {
				copied, err := first.readState()
				noError(t, err)
				return first.pruneState(copied, func(i state.Instance) bool { return i.Address.Bootstrap() })
			}))
			wantStored(2)

			wantError(t, second.Lock(t.Context(), "", nil), "is locked by")
			noError(t, first.Close())
			noError(t, second.Lock(t.Context(), "", func(err error) { t.Error(err) }))
			noError(t, second.Forget(t.Context()))
			wantStored(0)
		})
	}
}
