package openstack

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// observation is what one listing saw. A filter only saves calls, and is no proof
// of ownership: a service may ignore it.
type observation struct {
	scope sweep.Scope

	// These are known to be the cluster's.
	networks, subnets, routers, ports, securityGroups []object
	images                                            []images.Image
	// sharedNetworks and sharedPorts are the user's, with the cluster's marker.
	sharedNetworks, sharedPorts []object

	// These may be anyone's in the project.
	servers                          []server
	serverGroups                     []serverGroup
	volumes                          []volume
	snapshots                        []snapshot
	floatingIPs, trunks, egressPorts []object
	loadBalancers                    []loadBalancer
	containers                       []container
	shares, shareSnapshots           []share
	// serviceGroups were made by a cluster's cloud controller.
	serviceGroups []object
	// networkPorts are all ports on the cluster's networks and routers.
	networkPorts []object

	zones []string
	// seen has the IDs of the cluster's servers and server groups in the earlier
	// listings of the same sweep.
	seen map[string]bool

	mu sync.Mutex
	// denied has the refusal for each kind that could not be listed.
	denied map[string]error
}

// noteDenial lets a listing go on without a kind that the user has no role for.
func (h *observation) noteDenial(kind string, err error) error {
	if _, loggedOut := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); loggedOut || !isDenied(err) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.denied == nil {
		h.denied = map[string]error{}
	}
	h.denied[kind] = cmp.Or(h.denied[kind], err)
	return nil
}

func (h *observation) isDenied(kind string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.denied[kind] != nil
}

func (h *observation) unseen() (all []model.Unseen) {
	for _, kind := range slices.Sorted(maps.Keys(h.denied)) {
		all = append(all, model.Unseen{Kind: kind, Reason: h.denied[kind].Error()})
	}
	return all
}

// requireCore fails if a kind was denied that shows whose other things are, or who
// uses them. Nothing may be made or deleted by such a listing.
func (h *observation) requireCore() error {
	for _, kind := range slices.Sorted(maps.Keys(h.denied)) {
		if !slices.Contains([]string{kindLoadBalancer, kindContainer, kindShare, kindShareSnapshot}, kind) {
			return h.denied[kind]
		}
	}
	return nil
}

// lookup lists one kind, and adds what it finds to the observation.
type lookup struct {
	kind string
	run  func(context.Context, *observation) error
}

// observe runs the rounds in order, since a later one asks about what an earlier
// one found. The lookups of a round run at once.
func observe(ctx context.Context, scope sweep.Scope, rounds ...[]lookup) (*observation, error) {
	h := &observation{scope: scope}
	for _, round := range rounds {
		err := parallel.Each(ctx, len(round), round, func(ctx context.Context, l lookup) error { return h.noteDenial(l.kind, l.run(ctx, h)) })
		if err != nil {
			return nil, err
		}
	}
	return h, nil
}

// objects makes the lookup of a Neutron kind.
func objects(in collection, get func(context.Context, collection) ([]object, error), target func(*observation) *[]object) lookup {
	return lookup{in.kind, func(ctx context.Context, h *observation) (err error) {
		*target(h), err = get(ctx, in)
		return err
	}}
}

// machineLookups find servers and what is made for one.
func (c *Cloud) machineLookups() []lookup {
	return []lookup{
		{KindServer, c.listServers}, {KindVolume, c.listVolumes}, {KindFloatingIP, c.listFloatingIPs}, {KindImage, c.listImages},
		objects(ports(), c.owned, func(h *observation) *[]object { return &h.ports }),
		objects(securityGroups(), c.owned, func(h *observation) *[]object { return &h.securityGroups }),
	}
}

// backendLookups find all that a backend makes.
func (c *Cloud) backendLookups() []lookup {
	return append(c.machineLookups(), lookup{KindServerGroup, c.listServerGroups},
		objects(networks(), c.owned, func(h *observation) *[]object { return &h.networks }),
		objects(subnets(), c.owned, func(h *observation) *[]object { return &h.subnets }),
		objects(routers(), c.owned, func(h *observation) *[]object { return &h.routers }))
}

// observeBuilt lists what a backend makes, for those who go on to make or delete some.
func (c *Cloud) observeBuilt(ctx context.Context) (*observation, error) {
	h, err := observe(ctx, sweep.Quick, c.backendLookups(), []lookup{{KindPort, c.listNetworkPorts}}, []lookup{{KindServer, c.addUnlistedServers}})
	if err != nil {
		return nil, err
	}
	return h, h.requireCore()
}

func (c *Cloud) observeAll(ctx context.Context, scope sweep.Scope) (*observation, error) {
	var hasTrunks bool
	h, err := observe(ctx, scope,
		append(c.backendLookups(), lookup{kindContainer, c.listContainers}, lookup{kindShare, c.listShares},
			objects(networks(), c.shared, func(h *observation) *[]object { return &h.sharedNetworks }),
			objects(ports(), c.shared, func(h *observation) *[]object { return &h.sharedPorts }),
			lookup{kindTrunk, func(ctx context.Context, _ *observation) (err error) {
				hasTrunks, err = c.requireTags(ctx)
				return err
			}}),
		[]lookup{
			{KindPort, c.listNetworkPorts}, {KindPort, c.listEgressPorts}, {KindSecurityGroup, c.listServiceGroups},
			{KindVolume, c.addAttachedVolumes}, {kindLoadBalancer, c.listLoadBalancers},
			{kindTrunk, func(ctx context.Context, h *observation) error { return c.listTrunks(ctx, h, hasTrunks) }},
		},
		[]lookup{{KindServer, c.addUnlistedServers}, {kindSnapshot, c.listSnapshots}, {KindFloatingIP, c.addServiceAddresses}})
	if err == nil && scope == sweep.Full {
		err = h.requireCore()
	}
	return h, err
}

// Observe lists what is the cluster's, with the evidence for each item. The full
// scope fails where Destroy would refuse to begin.
func (c *Cloud) Observe(ctx context.Context, scope sweep.Scope) (sweep.Listing, error) {
	h, err := c.observeAll(ctx, scope)
	if err != nil {
		return sweep.Listing{}, err
	}
	return c.listing(h), c.checkRegion(ctx, h)
}

func (c *Cloud) listing(h *observation) sweep.Listing {
	return sweep.Listing{Machines: c.machines(filter(h.servers, c.ownsServer)), Items: c.items(h), Unseen: h.unseen()}
}

func (c *Cloud) items(h *observation) []sweep.Item {
	return slices.Concat(
		c.serverItems(h), c.serverGroupItems(h), c.imageItems(h), c.volumeItems(h),
		c.networkItems(h), c.sharedItems(h), c.egressItems(h), c.loadBalancerItems(h), c.containerItems(h), c.shareItems(h),
	)
}

// resource describes something of the cluster's.
func (c *Cloud) resource(kind, id, name, evidence string) model.Resource {
	rest, prefixed := strings.CutPrefix(name, c.infraID)
	return model.Resource{
		Kind: kind, ID: id, Name: name, Evidence: evidence,
		Bootstrap: c.inBootstrapSet(name) && slices.Contains(machineKinds(), kind),
		ByCluster: prefixed && machineAPINames.MatchString(rest) && slices.Contains([]string{KindServer, KindPort, KindVolume, kindTrunk}, kind),
	}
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
