package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"provisioner/backends"
	"provisioner/internal/model"
	"provisioner/internal/sweep"
	"provisioner/stages"
)

// PlanOptions are those of the Apply that is planned.
type PlanOptions struct {
	Dir           string
	Backend       BackendOptions
	SkipPreflight []string
	Timeouts      Timeouts
}

// Action is what Apply would do about a resource.
type Action string

// The actions. Keep is for what an earlier run made, and Use for what the user brings.
const (
	Create Action = "create"
	Keep   Action = "keep"
	Use    Action = "use"
)

// PlannedResource is one line of a plan.
type PlannedResource struct {
	Action Action `json:"action"`
	WantedResource
}

// PlanResult is what Apply would do. Beside an error, it has no Resources.
type PlanResult struct {
	InfraID string `json:"infraID"`
	Backend string `json:"backend"`
	Account string `json:"account"`
	// Provisioned means that Apply would build nothing, and Resources is empty.
	Provisioned bool              `json:"provisioned"`
	Resources   []PlannedResource `json:"resources"`
	Preflight   *PreflightReport  `json:"preflight,omitempty"`
	Description *Description      `json:"-"`
}

// Plan runs Apply's checks and lists what it would make. It changes nothing.
func (c *Client) Plan(ctx context.Context, o PlanOptions) (*PlanResult, error) {
	return call(c, func(s *session) (*PlanResult, error) {
		if err := s.loadAll(ctx, o.Dir); err != nil {
			return nil, err
		}
		runner, err := s.newRunner(o.Backend, o.Timeouts)
		if err != nil {
			return nil, err
		}
		runner.Cloud = &runnerCloud{Cloud: s.job.Cloud, policy: sweep.Policy{IncludeData: true}}
		runner.Bootstrap = &bootstrapView{session: s, readOnly: true}
		found, err := runner.CheckApply(ctx, stages.ApplyOptions{AssumeNotUp: slices.Contains(o.SkipPreflight, runningClusterCheck)})
		if err != nil {
			return nil, err
		}
		r := &PlanResult{
			InfraID: runner.InfraID, Backend: s.effectiveBackend(&found.Journal), Account: found.Account,
			Provisioned: found.Journal.Provisioned(), Resources: []PlannedResource{}, Description: s.job.Description,
		}
		if r.Provisioned {
			return r, nil
		}
		if r.Preflight, err = s.preflight(ctx, o.SkipPreflight); err != nil {
			return r, err
		}
		// For other set-ups the backend's check is to fetch its programs, which is a change.
		if o.Backend.CAPI.Kubeconfig != "" {
			if err := s.checkBackend(ctx, r.Backend); err != nil {
				return r, model.AsConfigError(err)
			}
		}
		for _, unseen := range found.State.Unseen {
			s.log.Warn("each " + unseen.Kind + " is shown as new, since none could be listed: " + unseen.Reason)
		}
		r.Resources = planResources(s.job.Description.Resources(), found.State.Resources)
		return r, ctx.Err()
	})
}

func (s *session) checkBackend(ctx context.Context, name string) error {
	backend, err := s.openBackend(name, s.job.DataDir)
	if err != nil {
		return err
	}
	if checker, ok := backend.(backends.Preflighter); ok {
		err = checker.Preflight(ctx)
	}
	return errors.Join(err, backend.Close())
}

// planResources pairs what is needed with what exists. Something whose name the
// backend chooses is paired with anything of its kind.
func planResources(needed []WantedResource, existing []backends.Resource) []PlannedResource {
	existing = slices.Clone(existing)
	planned := make([]PlannedResource, len(needed))
	for i, resource := range needed {
		found := slices.IndexFunc(existing, func(e backends.Resource) bool {
			return !e.Shared && e.Kind == resource.Kind && (resource.Name == "" || strings.TrimSuffix(e.Name, ".") == resource.Name)
		})
		switch {
		case resource.Existing:
			planned[i] = PlannedResource{Use, resource}
		case found >= 0:
			planned[i] = PlannedResource{Keep, resource}
			existing = slices.Delete(existing, found, found+1)
		default:
			planned[i] = PlannedResource{Create, resource}
		}
	}
	return planned
}
