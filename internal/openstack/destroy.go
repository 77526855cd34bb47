package openstack

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// holdings is one listing. Whatever is not marked as the project's is already
// known to be the cluster's.
type holdings struct {
	projectServers      []server
	projectServerGroups []serverGroup
	zones               []string
	images              []images.Image
	// seen has the IDs of the cluster's servers and server groups in the earlier
	// listings of the same sweep.
	seen map[string]bool

	projectVolumes   []volume
	projectSnapshots []snapshot
	projectBackups   []backup

	networks, subnets, routers, ports, securityGroups     []object
	projectFloatingIPs, projectTrunks, projectEgressPorts []object
	// neighbours are all ports on the cluster's networks and routers.
	neighbours []object
	// borrowedNetworks and borrowedPorts are the user's, with the cluster's marker.
	borrowedNetworks, borrowedPorts []object
	// projectServiceGroups were made by a cluster's cloud controller.
	projectServiceGroups []object

	projectLoadBalancers  []loadBalancer
	projectContainers     []container
	projectShares         []share
	projectShareSnapshots []share

	mu     sync.Mutex
	unseen []model.Unseen
}

// noteDenial lets a listing go on without a kind that the user has no role for.
func (h *holdings) noteDenial(kind string, err error) error {
	if !isDenied(err) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.ContainsFunc(h.unseen, func(u model.Unseen) bool { return u.Kind == kind }) {
		h.unseen = append(h.unseen, model.Unseen{Kind: kind, Reason: err.Error()})
		slices.SortFunc(h.unseen, func(a, b model.Unseen) int { return strings.Compare(a.Kind, b.Kind) })
	}
	return nil
}

func (c *Cloud) ownedInto(target *[]object, in collection) parallel.Step {
	return parallel.Into(target, func(ctx context.Context) ([]object, error) { return c.owned(ctx, in) })
}

// machineLookups find servers and what is made for one.
func (c *Cloud) machineLookups(h *holdings) []parallel.Step {
	return []parallel.Step{
		parallel.Into(&h.projectServers, func(ctx context.Context) ([]server, error) { return c.projectServers(ctx, nil) }),
		parallel.Into(&h.projectVolumes, c.projectVolumes),
		parallel.Into(&h.projectFloatingIPs, c.projectFloatingIPs),
		parallel.Into(&h.images, c.ownedImages),
		c.ownedInto(&h.ports, ports()),
		c.ownedInto(&h.securityGroups, securityGroups()),
	}
}

// foundationLookups find the rest of what a backend makes.
func (c *Cloud) foundationLookups(h *holdings) []parallel.Step {
	return []parallel.Step{
		parallel.Into(&h.projectServerGroups, c.projectServerGroups),
		c.ownedInto(&h.networks, networks()),
		c.ownedInto(&h.subnets, subnets()),
		c.ownedInto(&h.routers, routers()),
	}
}

func (c *Cloud) listAll(ctx context.Context, scope sweep.Scope, hasTrunks bool) (*holdings, error) {
	h := &holdings{}
	lookups := slices.Concat(c.machineLookups(h), c.foundationLookups(h), []parallel.Step{
		parallel.Into(&h.borrowedNetworks, func(ctx context.Context) ([]object, error) { return c.borrowed(ctx, networks()) }),
		parallel.Into(&h.borrowedPorts, func(ctx context.Context) ([]object, error) { return c.borrowed(ctx, ports()) }),
		parallel.Into(&h.projectServiceGroups, c.projectServiceGroups),
		parallel.Into(&h.projectEgressPorts, c.projectEgressPorts),
		parallel.Into(&h.projectSnapshots, c.projectSnapshots),
		func(ctx context.Context) error { return c.listLoadBalancers(ctx, h) },
		func(ctx context.Context) error { return c.listContainers(ctx, h) },
		func(ctx context.Context) error { return c.listShares(ctx, h, c.ownsShare) },
	})
	if scope == sweep.Full {
		lookups = append(lookups, func(ctx context.Context) error { return c.listBackups(ctx, h) })
	}
	if hasTrunks {
		lookups = append(lookups, parallel.Into(&h.projectTrunks, c.projectTrunks))
	}
	if err := parallel.Run(ctx, lookups...); err != nil {
		return nil, err
	}
	err := parallel.Run(ctx,
		func(ctx context.Context) error { return c.listNeighbours(ctx, h) },
		func(ctx context.Context) error { return c.listGroupZones(ctx, h) },
	)
	if err != nil {
		return nil, err
	}
	return h, c.addUnlistedServers(ctx, h)
}

func (c *Cloud) items(h *holdings) []sweep.Item {
	return slices.Concat(
		c.serverItems(h), c.serverGroupItems(h), c.imageItems(h), c.volumeItems(h), c.backupItems(h),
		c.networkItems(h), c.borrowedItems(h), c.egressItems(h), c.loadBalancerItems(h), c.containerItems(h), c.shareItems(h),
	)
}

// resource describes something of the cluster's.
func (c *Cloud) resource(kind, id, name, evidence string) model.Resource {
	inSet := c.inBootstrapSet(name) && slices.Contains(machineKinds(), kind)
	return model.Resource{Kind: kind, ID: id, Name: name, Evidence: evidence, Bootstrap: inSet}
}

func machineKinds() []string {
	return []string{KindServer, KindPort, KindVolume, KindFloatingIP, KindSecurityGroup, KindImage}
}

// obstacle is someone else's resource that keeps some of ours from going.
func obstacle(kind, id, name, why string, holds ...sweep.Key) sweep.Item {
	return sweep.Item{Resource: model.Resource{Kind: kind, ID: id, Name: name}, Foreign: true, Obstacle: why, Before: holds}
}

// dependant is someone else's resource that needs some of ours, which stay for it.
func dependant(kind, id, name string, needs ...sweep.Key) sweep.Item {
	return sweep.Item{Resource: model.Resource{Kind: kind, ID: id, Name: name}, Foreign: true, Data: &sweep.Data{}, Before: needs}
}

// every names all items of these kinds.
func every(kinds ...string) []sweep.Key {
	keys := make([]sweep.Key, len(kinds))
	for i, kind := range kinds {
		keys[i] = sweep.Key{Kind: kind}
	}
	return keys
}

// Observe lists all that is the cluster's, with the evidence for each item.
func (c *Cloud) Observe(ctx context.Context, scope sweep.Scope) (sweep.Listing, error) {
	hasTrunks, err := c.requireTags(ctx)
	if err != nil {
		return sweep.Listing{}, err
	}
	h, err := c.listAll(ctx, scope, hasTrunks)
	if err != nil {
		return sweep.Listing{}, err
	}
	return c.listing(h), c.checkRegion(ctx, h)
}

func (c *Cloud) listing(h *holdings) sweep.Listing {
	return sweep.Listing{Machines: c.machines(filter(h.projectServers, c.ownsServer)), Items: c.items(h), Unseen: h.unseen}
}

// Destroy removes the cluster, with all that it made while it ran.
func (c *Cloud) Destroy(ctx context.Context, policy sweep.Policy) (*model.State, error) {
	hasTrunks, err := c.requireTags(ctx)
	if err != nil {
		return nil, err
	}
	var last *holdings
	seen := map[string]bool{}
	state, err := c.sweep(ctx, policy, func(ctx context.Context) (sweep.Listing, error) {
		h, err := c.listAll(ctx, sweep.Full, hasTrunks)
		if err == nil && last == nil {
			if err = c.checkRegion(ctx, h); err == nil {
				c.revokeTokens(ctx, h.images...)
			}
		}
		if err != nil {
			return sweep.Listing{}, err
		}
		last, h.seen = h, seen
		listing := c.listing(h)
		for _, item := range listing.Items {
			if item.Kind == KindServer || item.Kind == KindServerGroup {
				seen[item.ID] = true
			}
		}
		return listing, nil
	})
	if err == nil {
		c.warnOfUnprovenGroups(last)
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
		h := &holdings{}
		if err := parallel.Run(ctx, append(c.machineLookups(h), parallel.Into(&h.projectSnapshots, c.projectSnapshots))...); err != nil {
			return sweep.Listing{}, err
		}
		if err := c.addUnlistedServers(ctx, h); err != nil {
			return sweep.Listing{}, err
		}
		if revoke {
			c.revokeTokens(ctx, h.images...)
			revoke = false
		}
		var items []sweep.Item
		for _, item := range c.items(h) {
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
	if Permanent(err) {
		return sweep.Permanent
	}
	return sweep.Retry
}
