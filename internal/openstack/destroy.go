package openstack

import (
	"cmp"
	"context"

	"github.com/samber/lo"

	"provisioner/internal/model"
	"provisioner/internal/sweep"
)

// Destroy removes the cluster, with all that it made while it ran.
func (c *Cloud) Destroy(ctx context.Context, policy sweep.Policy) (*model.State, error) {
	var last *observation
	seen := map[string]bool{}
	state, err := c.sweep(ctx, policy, func(ctx context.Context) (sweep.Listing, error) {
		h, err := c.observeAll(ctx, sweep.Full)
		if err == nil && last == nil {
			if err = h.checkRegion(ctx); err == nil {
				c.revokeTokens(ctx, h.images...)
			}
		}
		if err != nil {
			return sweep.Listing{}, err
		}
		last, h.seen = h, seen
		listing := h.listing()
		for _, item := range listing.Items {
			if item.Kind == KindServer || item.Kind == KindServerGroup {
				seen[item.ID] = true
			}
		}
		return listing, nil
	})
	if err == nil {
		last.warnOfUnprovenGroups()
	}
	return state, err
}

// RemoveBootstrap removes the bootstrap server, what was made for it, its token
// and the Ignition image.
func (c *Cloud) RemoveBootstrap(ctx context.Context) error {
	return c.removeMachineParts(ctx, func(r model.Resource) bool { return r.Bootstrap })
}

// RemoveServer removes one of the cluster's servers and what was made for it.
func (c *Cloud) RemoveServer(ctx context.Context, name string) error {
	return c.removeMachineParts(ctx, func(r model.Resource) bool {
		return r.Name == name || (r.Kind != KindServer && belongsTo(name, r.Name))
	})
}

func (c *Cloud) removeMachineParts(ctx context.Context, chosen func(model.Resource) bool) error {
	revoke := chosen(c.resource(KindImage, "", c.ignitionImageName(), ""))
	state, err := c.sweep(ctx, sweep.Policy{}, func(ctx context.Context) (sweep.Listing, error) {
		h := c.newObservation(sweep.Full)
		err := h.look(ctx, h.machineLookups(), []lookup{{KindServer, h.addUnlistedServers}, {kindSnapshot, h.listSnapshots}})
		if err = cmp.Or(err, h.requireCore()); err != nil {
			return sweep.Listing{}, err
		}
		if revoke {
			c.revokeTokens(ctx, h.images...)
			revoke = false
		}
		var items []sweep.Item
		for _, item := range h.items() {
			if item.Data != nil && !item.Data.Disposable { // none goes, whatever its name or recorded answer
				items = append(items, dependant(item.Kind, item.ID, item.Name, item.Before...))
			} else if !item.Foreign && chosen(item.Resource) {
				item.Creator = false // the set is fixed, so no second listing is needed
				items = append(items, item)
			}
		}
		return sweep.Listing{Items: items}, nil
	})
	if err != nil {
		return err
	}
	for _, kept := range state.Kept {
		c.log.Warn("keeping " + kept.Kind + " " + kept.Name + ": " + kept.Reason)
	}
	return nil
}

func (c *Cloud) sweep(ctx context.Context, policy sweep.Policy, list func(context.Context) (sweep.Listing, error)) (*model.State, error) {
	return sweep.Sweep{List: list, Policy: policy, Classify: classify, Log: c.log}.Run(ctx)
}

// classify never says Gone: each removal knows which of its calls may find
// nothing, and a collection that is not found will not appear later.
func classify(err error) sweep.Verdict {
	return lo.Ternary(Permanent(err), sweep.Permanent, sweep.Retry)
}
