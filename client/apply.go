package client

import (
	"context"
	"errors"
	"os"
	"slices"

	"provisioner/backends"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/stages"
)

// PreserveVariable turns preserve mode on. Any value counts, "false" too, as it
// does for openshift-install.
const PreserveVariable = "OPENSHIFT_INSTALL_PRESERVE_BOOTSTRAP"

// ApplyOptions are the choices of Apply. Only Dir is required.
type ApplyOptions struct {
	// Dir is the asset directory.
	Dir     string
	Backend BackendOptions
	// PreserveBootstrap keeps the bootstrap machine. Later runs remember it.
	PreserveBootstrap bool
	// NoWait stops once the machines exist, with bootstrap in place.
	NoWait bool
	// FailFast stops waiting at the first diagnosis.
	FailFast bool
	// SkipPreflight names the checks to leave out.
	SkipPreflight []string
	SSH           SSHOptions
	Timeouts      Timeouts
}

// Apply builds a cluster, waits for bootstrap and removes the bootstrap machine,
// or resumes doing so. When ctx ends, it collects state before it returns.
func (c *Client) Apply(ctx context.Context, o ApplyOptions) (*Cluster, error) {
	return callIn(c, o.Dir, func(s *session) (*Cluster, error) {
		// Now, and not when a bootstrap has failed.
		if err := o.SSH.Check(ctx); err != nil {
			return nil, err
		}
		if err := s.loadAll(ctx); err != nil {
			return nil, err
		}
		runner, err := s.newRunner(o.Backend, o.Timeouts, "apply")
		if err != nil {
			return nil, err
		}
		s.ssh = o.SSH
		bootstrap := &bootstrapView{session: s, failFast: o.FailFast}
		defer bootstrap.stopWatch()
		runner.Bootstrap = bootstrap
		runner.Preflight = func(checking context.Context) error {
			_, err := s.preflight(checking, o.SkipPreflight)
			if err == nil && !o.NoWait {
				bootstrap.startWatch(ctx)
			}
			return err
		}
		outcome, err := runner.Apply(ctx, stages.ApplyOptions{
			Preserve: o.PreserveBootstrap || os.Getenv(PreserveVariable) != "", NoWait: o.NoWait,
			AssumeNotUp: slices.Contains(o.SkipPreflight, runningClusterCheck),
		})
		return s.summarize(outcome), err
	})
}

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
	return callIn(c, o.Dir, func(s *session) (*PlanResult, error) {
		if err := s.loadAll(ctx); err != nil {
			return nil, err
		}
		runner, err := s.newRunner(o.Backend, o.Timeouts, "")
		if err != nil {
			return nil, err
		}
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
		r.Resources = planResources(cluster.Diff(s.job.Description.Resources(r.Backend), found.State))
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

// planResources leaves out what is only found, which Apply does not touch. Apply
// goes by names, so it would make a replaced machine again.
func planResources(differences []cluster.Difference) (planned []PlannedResource) {
	actions := map[cluster.Status]Action{
		cluster.Existing: Use, cluster.Present: Keep, cluster.Missing: Create, cluster.Unseen: Create, cluster.Replaced: Create,
	}
	for _, d := range differences {
		if action, wanted := actions[d.Status]; wanted {
			planned = append(planned, PlannedResource{action, d.Wanted})
		}
	}
	return planned
}
