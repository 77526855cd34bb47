package openstack

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/samber/lo"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// observation is what one listing saw. A filter only saves calls, and is no proof
// of ownership: a service may ignore it.
type observation struct {
	*Cloud
	scope sweep.Scope

	// These are known to be the cluster's.
	networks, subnets, routers, ports, securityGroups []object
	images                                            []images.Image
	// sharedNetworks and sharedPorts are the user's, with the cluster's marker.
	sharedNetworks, sharedPorts []object

	// These may be anyone's in the project.
	servers                          []server
	serverGroups                     []serverGroup
	volumes, snapshots, backups      []stored
	floatingIPs, trunks, egressPorts []object
	loadBalancers                    []loadBalancer
	containers                       []container
	shares, shareSnapshots           []stored
	// serviceGroups were made by a cluster's cloud controller.
	serviceGroups []object
	// networkPorts are all ports on the cluster's networks and routers.
	networkPorts []object

	zones     []string
	hasTrunks bool
	// seen has the IDs of the cluster's servers and server groups in the earlier
	// listings of the same sweep.
	seen map[string]bool

	mu sync.Mutex
	// denied has the refusal for each kind that could not be listed.
	denied map[string]error
}

func (c *Cloud) newObservation(scope sweep.Scope) *observation {
	return &observation{Cloud: c, scope: scope, denied: map[string]error{}}
}

// noteDenial lets a listing go on without a kind that the user has no role for.
func (h *observation) noteDenial(kind string, err error) error {
	if _, loggedOut := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); loggedOut || !isDenied(err) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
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
		if !slices.Contains([]string{kindLoadBalancer, kindContainer, kindShare, kindShareSnapshot, kindBackup}, kind) {
			return h.denied[kind]
		}
	}
	return nil
}

// quickly returns the queries in the quick scope, and otherwise one for everything.
func (h *observation) quickly(queries ...url.Values) []url.Values {
	return lo.Ternary(h.scope == sweep.Quick, queries, []url.Values{{}})
}

// lookup lists one kind, and adds what it finds to the observation.
type lookup struct {
	kind string
	run  parallel.Step
}

// look runs the rounds in order, since a later one asks about what an earlier
// one found. The lookups of a round run at once.
func (h *observation) look(ctx context.Context, rounds ...[]lookup) error {
	run := func(ctx context.Context, l lookup) error { return h.noteDenial(l.kind, l.run(ctx)) }
	for _, round := range rounds {
		if err := parallel.Each(ctx, len(round), round, run); err != nil {
			return err
		}
	}
	return nil
}

// objects makes the lookup of a Neutron kind.
func objects(target *[]object, find func(context.Context, collection) ([]object, error), in collection) lookup {
	return lookup{in.kind, parallel.Into(target, func(ctx context.Context) ([]object, error) { return find(ctx, in) })}
}

// machineLookups find servers and what is made for one.
func (h *observation) machineLookups() []lookup {
	return []lookup{
		{KindServer, h.listServers}, {KindVolume, h.listVolumes}, {KindImage, parallel.Into(&h.images, h.ownedImages)},
		{KindFloatingIP, h.listFloatingIPs}, objects(&h.ports, h.owned, ports()), objects(&h.securityGroups, h.owned, securityGroups()),
	}
}

// backendLookups find all that a backend makes.
func (h *observation) backendLookups() []lookup {
	return append(h.machineLookups(), lookup{KindServerGroup, h.listServerGroups},
		objects(&h.networks, h.owned, networks()), objects(&h.subnets, h.owned, subnets()), objects(&h.routers, h.owned, routers()))
}

// observeBuilt lists what a backend makes, for those who go on to make or delete some.
func (c *Cloud) observeBuilt(ctx context.Context) (*observation, error) {
	h := c.newObservation(sweep.Quick)
	err := h.look(ctx, h.backendLookups(), []lookup{{KindPort, h.listNetworkPorts}}, []lookup{{KindServer, h.addUnlistedServers}})
	return h, cmp.Or(err, h.requireCore())
}

func (c *Cloud) observeAll(ctx context.Context, scope sweep.Scope) (*observation, error) {
	h := c.newObservation(scope)
	err := h.look(ctx,
		append(h.backendLookups(), []lookup{
			{kindContainer, h.listContainers}, {kindShare, h.listShares}, {kindBackup, h.listBackups},
			objects(&h.sharedNetworks, h.shared, networks()), objects(&h.sharedPorts, h.shared, ports()),
			{kindTrunk, parallel.Into(&h.hasTrunks, h.requireTags)},
		}...),
		[]lookup{
			{KindPort, h.listNetworkPorts}, {KindPort, h.listEgressPorts}, {KindSecurityGroup, h.listServiceGroups},
			{KindVolume, h.addAttachedVolumes}, {kindLoadBalancer, h.listLoadBalancers}, {kindTrunk, h.listTrunks},
		},
		[]lookup{{KindServer, h.addUnlistedServers}, {kindSnapshot, h.listSnapshots}, {KindFloatingIP, h.addServiceAddresses}})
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
	return h.listing(), h.checkRegion(ctx)
}

func (h *observation) listing() sweep.Listing {
	return sweep.Listing{Machines: h.machines(h.servers), Items: h.items(), Unseen: h.unseen()}
}

func (h *observation) items() []sweep.Item {
	return slices.Concat(
		h.serverItems(), h.serverGroupItems(), h.imageItems(), h.volumeItems(), h.backupItems(),
		h.networkItems(), h.sharedItems(), h.egressItems(), h.loadBalancerItems(), h.containerItems(), h.shareItems(),
	)
}

// resource describes something of the cluster's.
func (c *Cloud) resource(kind, id, name, evidence string) model.Resource {
	madeForServer := kind == KindServer || kind == KindPort || kind == KindVolume
	return model.Resource{
		Kind: kind, ID: id, Name: name, Evidence: evidence,
		Bootstrap: c.inBootstrapSet(name) && (madeForServer || kind == KindFloatingIP || kind == KindSecurityGroup || kind == KindImage),
		ByCluster: c.isNamed(name, machineAPINames) && (madeForServer || kind == kindTrunk),
	}
}

// isNamed reports whether a name is the infra ID and then something that matches.
func (c *Cloud) isNamed(name string, suffix *regexp.Regexp) bool {
	rest, prefixed := strings.CutPrefix(name, c.infraID)
	return prefixed && suffix.MatchString(rest)
}

// item is something of the cluster's, which goes once all of some other kinds have.
func (c *Cloud) item(kind, id, name, evidence string, remove parallel.Step, after ...string) sweep.Item {
	return sweep.Item{Resource: c.resource(kind, id, name, evidence), After: every(after...), Remove: remove}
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
	return mapped(kinds, func(kind string) sweep.Key { return sweep.Key{Kind: kind} })
}

// inOrder makes one removal of several steps. Called again, it skips those before
// the last that have succeeded.
func inOrder(steps ...parallel.Step) parallel.Step {
	return func(ctx context.Context) error {
		for ; len(steps) > 1; steps = steps[1:] {
			if err := steps[0](ctx); err != nil {
				return err
			}
		}
		return steps[0](ctx)
	}
}

// keyOf names one item, or none: a key without an ID would name all of the kind.
func keyOf(kind, id string) []sweep.Key {
	return lo.Ternary(id == "", nil, []sweep.Key{{Kind: kind, ID: id}})
}
