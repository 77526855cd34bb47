package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"provisioner/backends"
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
)

// scope is how much of a cluster a survey looks at.
type scope int

const (
	everything scope = iota
	bootstrapSet
	// regional leaves out DNS and IAM, and so every scan of the account.
	regional
)

// survey is one listing of a cluster. It only reads: the items that it returns
// know how to remove themselves.
type survey struct {
	*Cloud
	owner
	scope scope
	// uuidCarriers are the groups that the UUID was read from, if it was.
	uuidCarriers []sweep.Key

	ec2     ec2Facts
	indexed []indexed
	// balancerNames maps the DNS names of our load balancers to their items.
	balancerNames map[string]sweep.Key
	// regionBalancers holds the DNS name of every load balancer, whoever's it is.
	regionBalancers map[string]bool
	// orphans are the *.apps records in our own zones whose load balancer is gone.
	orphans []orphan
	// mountInterfaces maps interfaces to the file systems that they serve.
	mountInterfaces map[string]string

	lock  sync.Mutex
	items []sweep.Item
}

func (c *Cloud) owner() owner { return owner{c.id.InfraID, c.id.ClusterID} }

func (c *Cloud) survey(ctx context.Context, o owner, extent scope) (*survey, error) {
	s := &survey{
		Cloud: c, owner: o, scope: extent,
		balancerNames: map[string]sweep.Key{}, regionBalancers: map[string]bool{}, mountInterfaces: map[string]string{},
	}
	type round []func(context.Context) error
	rounds := map[scope][]round{
		everything: {
			{s.learnUUID},
			{s.readEC2Tags, s.readTagIndex},
			{s.readTaggedEC2, s.readOtherEC2, s.listRoles, s.listBuckets, s.listIndexed},
			{s.readRelatedEC2, s.listBalancers, s.listUsers},
			{s.listDNS},
		},
		regional: {
			{s.readEC2Tags, s.readTagIndex},
			{s.readTaggedEC2, s.readOtherEC2, s.listBuckets, s.listIndexed},
			{s.listBalancers},
		},
		bootstrapSet: {
			{s.readEC2Tags, s.listRoles, s.listBuckets},
			{s.readTaggedEC2},
			{s.readRelatedEC2, s.listBootstrapTargets},
		},
	}[extent]
	for _, steps := range rounds {
		if err := together(ctx, steps...); err != nil {
			return nil, err
		}
	}
	s.listEC2()
	s.settle()
	return s, nil
}

// found is a resource before its claim has decided what is done with it.
type found struct {
	sweep.Item
	claim claim
	// untag removes tags, should the resource be shared.
	untag func(ctx context.Context, keys []string) error
}

func resource(kind, id, name string) sweep.Item {
	return sweep.Item{Resource: backends.Resource{Kind: kind, ID: id, Name: name}}
}

func keys(kind string, ids ...string) []sweep.Key {
	// An empty ID would stand for every item of the kind.
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	return convert(ids, func(id string) sweep.Key { return sweep.Key{Kind: kind, ID: id} })
}

// add is the only way by which a deletion enters a listing, so that none gets
// in without a claim.
func (s *survey) add(f found) {
	item := f.Item
	item.Evidence = f.claim.evidence
	switch {
	case f.claim.standing == ours && f.claim.rival != "":
		item.Remove = nil
		item.Obstacle = fmt.Sprintf("it is also tagged as owned by the cluster %s; remove the tag that is wrong", f.claim.rival)
	case f.claim.standing == ours:
		if f.claim.byUUID {
			item.ProvenBy = append(item.ProvenBy, s.uuidCarriers...)
		}
	case f.claim.standing == shared:
		item = sweep.Item{Resource: item.Resource, ProvenBy: item.ProvenBy}
		item.Shared, item.Bootstrap = true, false
		item.Remove = func(ctx context.Context) error { return f.untag(ctx, f.claim.sharedKeys) }
	default:
		whose := "it does not belong to this cluster"
		if f.claim.rival != "" {
			whose = "it belongs to the cluster " + f.claim.rival
		}
		item = stranger(item, whose+" and is in the way; delete or move it, or tag it "+ownedTag(s.infraID)+" to have it deleted")
	}
	s.append(item)
}

func stranger(item sweep.Item, obstacle string) sweep.Item {
	item.Bootstrap = false
	return sweep.Item{Resource: item.Resource, Before: item.Before, Foreign: true, Obstacle: cmp.Or(item.Obstacle, obstacle)}
}

func (s *survey) append(item sweep.Item) {
	if remove := item.Remove; remove != nil {
		item.Remove = func(ctx context.Context) error { return concise(remove(ctx)) }
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.items = append(s.items, item)
}

// settle narrows the items to the scope, and drops the strangers that are in
// nobody's way.
func (s *survey) settle() {
	doomed := map[sweep.Key]bool{}
	for i, item := range s.items {
		if s.scope == bootstrapSet && !item.Bootstrap {
			item.Obstacle = ""
			s.items[i] = stranger(item, "it is not part of the bootstrap set, but uses a part of it; detach it")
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

// Observe lists all that is the cluster's, with the evidence for each item.
func (c *Cloud) Observe(ctx context.Context) (sweep.Listing, error) {
	listing, err := c.observe(ctx, everything)
	return listing, failure("list the cluster's resources", err)
}

func (c *Cloud) observe(ctx context.Context, extent scope) (sweep.Listing, error) {
	s, err := c.survey(ctx, c.owner(), extent)
	if err != nil {
		return sweep.Listing{}, err
	}
	return sweep.Listing{Machines: s.machines(s.ec2.instances.all()), Items: s.items}, nil
}

// RemoveBootstrap removes whatever is left of the bootstrap set.
func (c *Cloud) RemoveBootstrap(ctx context.Context) error {
	return only(c.sweep(ctx, bootstrapSet, sweep.Policy{}))
}

// Destroy removes the cluster, and its tags from what it shares.
func (c *Cloud) Destroy(ctx context.Context, policy sweep.Policy) (*backends.State, error) {
	defer c.users.forget()
	defer c.domains.forget()
	return c.sweep(ctx, everything, policy)
}

func (c *Cloud) sweep(ctx context.Context, extent scope, policy sweep.Policy) (*backends.State, error) {
	list := func(ctx context.Context) (sweep.Listing, error) { return c.observe(ctx, extent) }
	return sweep.Sweep{List: list, Policy: policy, Classify: classify, Log: c.log}.Run(ctx)
}
