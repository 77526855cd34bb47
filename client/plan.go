package client

import (
	"context"
	"errors"
	"fmt"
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
		if _, err := s.newRunner(o.Backend, o.Timeouts); err != nil {
			return nil, err
		}
		r := &PlanResult{InfraID: s.job.Identity.InfraID, Resources: []PlannedResource{}, Description: s.job.Description}
		err := r.survey(ctx, s)
		if err != nil {
			return nil, model.AsConfigError(err)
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
		listing, err := s.job.Cloud.Observe(ctx, sweep.Quick)
		if err != nil {
			s.log.Warn("what an earlier run made could not be listed, so all is shown as new: " + err.Error())
		}
		r.Resources = planResources(s.job.Description.Resources(), sweep.Policy{IncludeData: true}.State(listing).Resources)
		return r, ctx.Err()
	})
}

// survey finds how far the cluster has come, and refuses what apply would.
func (r *PlanResult) survey(ctx context.Context, s *session) (err error) {
	journal, err := stages.ReadJournal(s.dir)
	if err != nil {
		return err
	}
	r.Backend = s.effectiveBackend(journal)
	if r.Account, err = s.job.Cloud.Account(ctx); err != nil {
		return fmt.Errorf("check the credentials: %w", err)
	}
	marks, err := s.job.Cloud.Marks(ctx)
	if err != nil {
		return fmt.Errorf("read the cluster's tags: %w", err)
	}
	built := func(has func(stages.Mark) bool) bool {
		return has(stages.MarkProvisioned) || has(stages.MarkBootstrapComplete)
	}
	r.Provisioned = built(func(mark stages.Mark) bool { return slices.Contains(marks, mark) })
	switch {
	case journal == nil || journal.Destroyed:
	case journal.Account != "" && journal.Account != r.Account:
		return fmt.Errorf("cluster %s was made in %s, but these credentials act in %s; use those of the first", r.InfraID, journal.Account, r.Account)
	case journal.Destroying:
		return fmt.Errorf("a destroy of cluster %s was begun; finish it with `provisioner destroy` first", r.InfraID)
	case journal.Backend != "" && journal.Backend != r.Backend:
		return fmt.Errorf("cluster %s was begun with the %s backend, and cannot go on with %s; leave out --backend", r.InfraID, journal.Backend, r.Backend)
	default:
		r.Provisioned = r.Provisioned || built(journal.Has)
	}
	return nil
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
