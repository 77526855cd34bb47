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

// applyAsPlanned builds the cluster with Cluster API, and requires that the plan
// was the same for both backends and that all of it was then made.
func (s *site) applyAsPlanned() {
	s.t.Helper()
	before := s.planned("capi")
	if other := s.planned("terraform"); len(before) < 10 || !slices.Equal(before, other) {
		s.t.Fatalf("the plans differ:\n%v\n%v", before, other)
	}

	// Without its mark, a whole cluster looks like the work of a run that died.
	allow := s.Cloud.Faults().Inject(faults.Fail(http.StatusForbidden, "UnauthorizedOperation"), faults.Mutating, faults.Mentions("provisioned"))
	output := s.run(4, "apply", "--backend=capi", "--no-wait").stderr
	allow()
	if !slices.ContainsFunc(s.Cloud.Faults().Calls(), faults.Mentions("provisioned")) {
		s.t.Fatalf("apply failed before it came to the mark:\n%s", output)
	}
	want := slices.Clone(before)
	for i := range want {
		if want[i].Action == "create" {
			want[i].Action = "keep"
		}
	}
	if after := s.elsewhere().planned("capi"); !slices.Equal(after, want) {
		s.t.Errorf("once all is built, the plan is\n%v\nwant\n%v", after, want)
	}
	wantText(s.t, s.run(0, "plan").stdout, "apply would create nothing")
}

func TestPlanListsWhatApplyMakesOnOpenStack(t *testing.T) {
	t.Parallel()
	s, before := pair{"capi", "openstack", smallOnOpenStack}.newSite(t, true)
	s.applyAsPlanned()
	s.run(0, "destroy")
	s.wantCloud(before, "after destroy")
}
