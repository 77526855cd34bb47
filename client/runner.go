package client

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/sweep"
	"provisioner/stages"
)

// newRunner wires the session's job to the runner.
func (s *session) newRunner(backend BackendOptions, timeouts Timeouts) (*stages.Runner, error) {
	if err := s.useBackend(backend); err != nil {
		return nil, err
	}
	s.timeouts = timeouts.WithDefaults()
	return &stages.Runner{
		Dir: s.dir, InfraID: s.job.Identity.InfraID, Cloud: &runnerCloud{Cloud: s.job.Cloud},
		Backend: s.backend.Name, DefaultBackend: backendKinds[0].name, OpenBackend: s.openBackend,
		Bootstrap:        &bootstrapView{session: s},
		ProvisionTimeout: s.timeouts.Provision, CollectTimeout: s.timeouts.Collect, DestroyTimeout: s.timeouts.Destroy,
		Log: s.log, Redact: s.secrets.String,
	}, nil
}

// runnerCloud is a cloud as the runner sees it, under one policy for data.
type runnerCloud struct {
	cloud.Cloud
	scope  sweep.Scope
	policy sweep.Policy
	// ask, if set, gets the reclaim policies from the cluster.
	ask func(context.Context) (map[string]string, error)
	// askAgain is for a user who was shown the lists, and may have changed a policy since.
	askAgain bool
	log      *slog.Logger
	left     *backends.State
}

func (c *runnerCloud) Inventory(ctx context.Context) (*backends.State, error) {
	listing, err := c.Observe(ctx, c.scope)
	if err != nil {
		return nil, err
	}
	switch {
	case c.ask == nil || c.policy.IncludeData || !slices.ContainsFunc(listing.Items, sweep.Item.IsVolume):
	case len(listing.Machines) == 0:
		c.policy.NoAnswer = "the cluster has no machine left to ask"
	default:
		if c.policy.Reclaim, err = c.ask(ctx); err != nil {
			c.policy.NoAnswer = "the cluster's API could not be asked"
			c.log.Warn(c.policy.NoAnswer + " which volumes may go: " + err.Error())
		}
	}
	return c.policy.State(listing), nil
}

func (c *runnerCloud) Destroy(ctx context.Context) (err error) {
	if c.askAgain && c.policy.Reclaim != nil {
		now, err := c.ask(ctx)
		if err != nil {
			now, c.policy.NoAnswer = map[string]string{}, "the cluster's API could not be asked again after the question"
			c.log.Warn(c.policy.NoAnswer + ", so its volumes stay: " + err.Error())
		}
		// Nothing goes that the user was told would stay.
		maps.DeleteFunc(now, func(id, policy string) bool { return policy == sweep.ReclaimDelete && c.policy.Reclaim[id] != policy })
		c.policy.Reclaim = now
	}
	c.left, err = c.Cloud.Destroy(ctx, c.policy)
	return err
}

func (c *runnerCloud) Remains() *backends.State { return c.left }
