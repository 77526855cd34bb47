//go:build e2e

package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"testing"

	"provisioner/internal/sandbox/faults"
)

type plannedResource struct{ Action, Kind, Name, Detail string }

func (s *site) planned(backend string) []plannedResource {
	s.t.Helper()
	var plan struct {
		Result struct{ Resources []plannedResource }
	}
	s.wantNoMutation("plan", func() {
		noError(s.t, json.Unmarshal([]byte(s.run(0, "plan", "--backend="+backend, "--output=json").stdout), &plan))
	})
	return plan.Result.Resources
}

// The plan is the same for both backends, so the quicker one stands for both.
func TestPlanListsWhatApplyThenMakes(t *testing.T) {
	t.Parallel()
	for _, p := range slices.DeleteFunc(pairs(), func(p pair) bool { return p.backend != "capi" }) {
		t.Run(p.cloud, func(t *testing.T) {
			t.Parallel()
			s, _ := p.newSite(t, true)
			before := s.planned("capi")
			if other := s.planned("terraform"); len(before) < 10 || !slices.Equal(before, other) {
				t.Fatalf("the plans differ:\n%v\n%v", before, other)
			}

			// Without its mark, a whole cluster looks like the work of a run that died.
			allow := s.Cloud.Faults().Inject(faults.Fail(http.StatusForbidden, "UnauthorizedOperation"), faults.Mutating, faults.Mentions("provisioned"))
			s.run(4, "apply", "--backend=capi", "--no-wait")
			allow()
			want := slices.Clone(before)
			for i := range want {
				if want[i].Action == "create" {
					want[i].Action = "keep"
				}
			}
			if after := s.elsewhere().planned("capi"); !slices.Equal(after, want) {
				t.Errorf("once all is built, the plan is\n%v\nwant\n%v", after, want)
			}
			wantText(t, s.run(0, "plan").stdout, "apply would create nothing")
			s.run(0, "destroy")
		})
	}
}
