package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// The kinds of resources in an inventory.
const (
	kindInstance        = "instance"
	kindVolume          = "volume"
	kindSnapshot        = "snapshot"
	kindImage           = "image"
	kindInterface       = "network-interface"
	kindAddress         = "elastic-ip"
	kindVPC             = "vpc"
	kindSubnet          = "subnet"
	kindGroup           = "security-group"
	kindRule            = "security-group-rule"
	kindRouteTable      = "route-table"
	kindNetworkACL      = "network-acl"
	kindInternetGateway = "internet-gateway"
	kindNATGateway      = "nat-gateway"
	kindEndpoint        = "vpc-endpoint"
	kindDHCPOptions     = "dhcp-options"
	kindBalancer        = "load-balancer"
	kindClassicBalancer = "classic-load-balancer"
	kindTargetGroup     = "target-group"
	kindTarget          = "target"
	kindZone            = "hosted-zone"
	kindRecord          = "dns-record"
	kindRole            = "iam-role"
	kindProfile         = "instance-profile"
	kindUser            = "iam-user"
	kindBucket          = "bucket"
	kindFileSystem      = "file-system"
	kindAccessPoint     = "access-point"
	kindMountTarget     = "mount-target"
)

// scope is how much of a cluster a search looks at.
type scope int

const (
	everything scope = iota
	// preview adds the machines' protection, which a sweep would meet by itself.
	preview
	// quick leaves out what takes a scan of the account, or a call for each machine.
	quick
	bootstrapSet
	// regional leaves out DNS and IAM, and so every scan of the account.
	regional
	// built is what a backend makes, and builtNetwork that without DNS and IAM.
	built
	builtNetwork
)

// scans reports whether the scope justifies calls that grow with the account.
func (s scope) scans() bool { return s == everything || s == preview }

// search is one listing of a cluster. It only reads: the items that it returns
// know how to remove themselves.
type search struct {
	*Cloud
	owner
	scope scope
	ended time.Time
	// uuidGroups are the groups that the UUID was read from, if it was.
	uuidGroups []sweep.Key

	ec2     ec2Facts
	indexed []indexed
	// balancerNames maps the DNS names of our load balancers to their items.
	balancerNames map[string]sweep.Key
	// regionBalancers holds the DNS name of every load balancer, whoever's it is.
	regionBalancers map[string]bool
	// orphans are the *.apps records in our own zones whose load balancer is gone.
	orphans     []orphan
	fileSystems map[string]fileSystem
	// mountInterfaces maps interfaces to the mount target or file system that they serve.
	mountInterfaces map[string]sweep.Key
	hints           regionHints

	lock        sync.Mutex
	items       []sweep.Item
	own         Built
	unseen      []model.Unseen
	lastingTags []lastingTag
	// protections maps instances to what keeps them from being terminated.
	protections map[string]string
}

func (c *Cloud) owner() owner { return owner{c.id.InfraID, c.id.ClusterID} }

func (c *Cloud) observe(ctx context.Context, o owner, extent scope) (*search, error) {
	s := &search{
		Cloud: c, owner: o, scope: extent,
		balancerNames: map[string]sweep.Key{}, regionBalancers: map[string]bool{}, mountInterfaces: map[string]sweep.Key{},
		fileSystems: map[string]fileSystem{}, protections: map[string]string{}, hints: regionHints{roleUse: map[string]string{}},
	}
	type round []parallel.Step
	all := []round{
		{s.learnUUID},
		{s.readEC2Tags, s.readTagIndex},
		{s.readTaggedEC2, s.readOtherEC2, s.readSnapshotHolds, s.listRoles, s.listBuckets, s.listIndexed},
		{s.readRelatedEC2, s.listBalancers, s.listUsers},
		{s.listDNS, s.readProtections},
	}
	rounds := map[scope][]round{
		everything: all,
		preview:    all,
		quick: {
			{s.learnUUID},
			{s.readEC2Tags, s.optional("tagged-resource", s.readTagIndex)},
			{s.readTaggedEC2, s.readOtherEC2, s.listRoles, s.optional(kindBucket, s.listBuckets), s.optional(kindFileSystem, s.listIndexed)},
			{s.readRelatedEC2, s.listBalancers},
			{s.optional(kindZone, s.listDNS)},
		},
		regional: {
			{s.readEC2Tags, s.readTagIndex},
			{s.readTaggedEC2, s.readOtherEC2, s.listBuckets, s.listIndexed},
			{s.readRelatedEC2, s.listBalancers},
		},
		bootstrapSet: {
			{s.readEC2Tags, s.listRoles, s.listBuckets},
			{s.readTaggedEC2},
			{s.readRelatedEC2, s.listBootstrapTargets},
		},
		built:        {{s.readEC2Tags}, {s.readTaggedEC2, s.listRoles}, {s.listBalancers}, {s.listDNS}},
		builtNetwork: {{s.readEC2Tags}, {s.readTaggedEC2}, {s.listBalancers}},
	}[extent]
	for _, steps := range rounds {
		if err := parallel.Run(ctx, steps...); err != nil {
			return nil, concise(err)
		}
	}
	s.listEC2()
	s.settle()
	if extent.scans() || extent == quick {
		return s, s.checkRegion(ctx)
	}
	return s, nil
}

// optional lets a quick listing go on without a kind that is denied, unless it
// is the machines. Whatever deletes or builds has another scope, and fails instead.
func (s *search) optional(kind string, step parallel.Step) parallel.Step {
	return func(ctx context.Context) error {
		err := step(ctx)
		if s.scope != quick || !isDenied(err) || kind == kindInstance {
			return err
		}
		for _, hidden := range append([]string{kind}, foundThrough[kind]...) {
			s.cannotSee(hidden, concise(err).Error())
		}
		return nil
	}
}

// foundThrough has the kinds that a listing misses along with another.
var foundThrough = map[string][]string{kindZone: {kindRecord}, kindFileSystem: {kindAccessPoint}}

// cannotSee notes, once for each kind, what the listing has to do without.
func (s *search) cannotSee(kind, reason string) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if !slices.ContainsFunc(s.unseen, func(u model.Unseen) bool { return u.Kind == kind }) {
		s.unseen = append(s.unseen, model.Unseen{Kind: kind, Reason: reason})
	}
}

// found is a resource before its claim has decided what is done with it.
type found struct {
	sweep.Item
	claim claim
	// facts is the service's description, for the kinds that a backend makes.
	facts any
	// untag removes tags, should the resource be shared.
	untag func(ctx context.Context, keys []string) error
	// setTag is for data. An empty value removes the tag.
	setTag func(ctx context.Context, key, value string) error
}

func resource(kind, id, name string) sweep.Item {
	return sweep.Item{Resource: model.Resource{Kind: kind, ID: id, Name: name}}
}

func keys(kind string, ids ...string) []sweep.Key {
	// An empty ID would stand for every item of the kind.
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	return convert(ids, func(id string) sweep.Key { return sweep.Key{Kind: kind, ID: id} })
}

// add is the only way by which a deletion enters a listing, so that none gets
// in without a claim.
func (s *search) add(f found) {
	item := f.Item
	item.Evidence, item.ByCluster = f.claim.evidence, f.claim.standing == ours && (f.ByCluster || f.claim.byCluster)
	switch {
	case f.claim.standing == ours && item.Data != nil:
		item.Bootstrap = false
		if f.claim.neighbour != "" {
			keepAlways(item.Data, neighbourReason(f.claim))
		}
		if f.claim.byUUID && !item.Data.Always {
			item.ProvenBy = append(item.ProvenBy, s.uuidGroups...)
			s.needsTag(f, ClusterTag(s.infraID), Owned)
		}
	case f.claim.standing == ours && f.claim.otherOwner != "":
		item.Remove = nil
		item.Obstacle = fmt.Sprintf("it is also tagged as owned by the cluster %s; remove the tag that is wrong", f.claim.otherOwner)
	case f.claim.standing == ours:
		if f.claim.byUUID {
			item.ProvenBy = append(item.ProvenBy, s.uuidGroups...)
		}
	case f.claim.standing == shared:
		item = sweep.Item{Resource: item.Resource, ProvenBy: item.ProvenBy}
		item.Shared, item.Bootstrap = true, false
		item.Remove = func(ctx context.Context) error { return f.untag(ctx, f.claim.sharedKeys) }
	default:
		whose := "it does not belong to this cluster"
		if f.claim.otherOwner != "" {
			whose = "it belongs to the cluster " + f.claim.otherOwner
		}
		item = asForeign(item, whose+" and is in the way; delete or move it, or tag it "+ownedTag(s.infraID)+" to have it deleted")
	}
	s.append(item)
	if f.claim.standing == ours && f.facts != nil {
		s.lock.Lock()
		defer s.lock.Unlock()
		s.own = append(s.own, builtItem{item, f.claim, f.facts})
	}
}

func asForeign(item sweep.Item, obstacle string) sweep.Item {
	item.Bootstrap = false
	return sweep.Item{Resource: item.Resource, Before: item.Before, Foreign: true, Obstacle: cmp.Or(item.Obstacle, obstacle)}
}

func (s *search) append(item sweep.Item) {
	if remove := item.Remove; remove != nil {
		item.Remove = func(ctx context.Context) error { return concise(remove(ctx)) }
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.items = append(s.items, item)
}

// settle narrows the items to the scope, and drops the foreign ones that are in
// nobody's way.
func (s *search) settle() {
	doomed := map[sweep.Key]bool{}
	for i, item := range s.items {
		if s.scope == bootstrapSet && !item.Bootstrap {
			item.Obstacle = ""
			s.items[i] = asForeign(item, "it is not part of the bootstrap set, but uses a part of it; detach it")
		} else if !item.Foreign && !item.Shared {
			doomed[item.Key()] = true
		}
	}
	for i, item := range s.items {
		// Nothing has to go before a tag can.
		s.items[i].Before = slices.DeleteFunc(slices.Clone(item.Before), func(key sweep.Key) bool { return !doomed[key] })
	}
	s.items = slices.DeleteFunc(s.items, func(item sweep.Item) bool { return item.Foreign && len(item.Before) == 0 })
}

// Observe lists what is the cluster's, with the evidence for each item.
func (c *Cloud) Observe(ctx context.Context, wanted sweep.Scope) (sweep.Listing, error) {
	extent := quick
	if wanted == sweep.Full {
		extent = preview
	}
	s, err := c.observe(ctx, c.owner(), extent)
	if err != nil {
		return sweep.Listing{}, failure("list the cluster's resources", err)
	}
	if extent == preview {
		s.ended = time.Now()
		c.previewed.Store(s)
	}
	return s.listing(), nil
}

func (s *search) listing() sweep.Listing {
	machines := s.machines(s.ec2.instances.all())
	for i, m := range machines {
		machines[i].Protection = s.protections[m.ID]
	}
	slices.SortFunc(s.unseen, func(a, b model.Unseen) int { return cmp.Compare(a.Kind, b.Kind) })
	return sweep.Listing{Machines: machines, Items: s.items, Unseen: s.unseen}
}

// RemoveBootstrap removes whatever is left of the bootstrap set.
func (c *Cloud) RemoveBootstrap(ctx context.Context) error {
	return only(c.sweep(ctx, bootstrapSet, sweep.Policy{}))
}

// Destroy removes the cluster, and its tags from what it shares.
func (c *Cloud) Destroy(ctx context.Context, policy sweep.Policy) (*model.State, error) {
	defer c.users.forget()
	defer c.domains.forget()
	left, err := c.sweep(ctx, everything, policy)
	if err != nil {
		return nil, err
	}
	return left, c.unmark(ctx, left.Kept)
}

// freshFor is how long a preview serves as a sweep's first listing. That saves
// a fifth of the calls, unless a question or a lock came between the two.
const freshFor = 3 * time.Second

func (c *Cloud) observeForSweep(ctx context.Context, extent scope) (*search, error) {
	if s := c.previewed.Swap(nil); s != nil && extent == everything && time.Since(s.ended) < freshFor && len(s.listing().Machines) > 0 {
		return s, nil // the cloud is listed again once these machines are gone
	}
	return c.observe(ctx, c.owner(), extent)
}

func (c *Cloud) sweep(ctx context.Context, extent scope, policy sweep.Policy) (*model.State, error) {
	var tagged sync.Map
	list := func(ctx context.Context) (sweep.Listing, error) {
		s, err := c.observeForSweep(ctx, extent)
		if err != nil {
			return sweep.Listing{}, err
		}
		if extent == everything {
			err = s.writeLastingTags(ctx, &tagged)
		}
		return s.listing(), err
	}
	return sweep.Sweep{List: list, Policy: policy, Classify: classify, Log: c.log}.Run(ctx)
}
