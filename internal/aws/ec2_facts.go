package aws

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/parallel"
)

// mostFilterValues is EC2's limit for one call.
const mostFilterValues = 200

type filters = []types.Filter

// table gathers one kind of EC2 resource from several queries.
type table[T any] struct {
	kind string
	// prefix starts the kind's IDs.
	prefix string
	// vpcFilter finds the kind inside a VPC, if it lives in one.
	vpcFilter string
	id        func(T) *string
	fetch     func(context.Context, filters) ([]T, error)

	mu   sync.Mutex
	rows map[string]T
}

type anyTable interface {
	read(ctx context.Context, filter types.Filter) error
	describes() (kind, prefix, vpcFilter string)
}

func (t *table[T]) describes() (kind, prefix, vpcFilter string) { return t.kind, t.prefix, t.vpcFilter }

// read does nothing for a filter without values, which would match everything.
func (t *table[T]) read(ctx context.Context, filter types.Filter) error {
	for values := range slices.Chunk(filter.Values, mostFilterValues) {
		rows, err := t.fetch(ctx, filters{Filter(*filter.Name, values...)})
		if err != nil {
			return err
		}
		t.mu.Lock()
		for _, row := range rows {
			t.rows[text(t.id(row))] = row
		}
		t.mu.Unlock()
	}
	return nil
}

func (t *table[T]) all() []T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return convert(slices.Sorted(maps.Keys(t.rows)), func(id string) T { return t.rows[id] })
}

func newTable[T any](kind, prefix, vpcFilter string, id func(T) *string, fetch func(context.Context, filters) ([]T, error)) *table[T] {
	return &table[T]{kind: kind, prefix: prefix, vpcFilter: vpcFilter, id: id, fetch: fetch, rows: map[string]T{}}
}

// ec2Facts is what EC2 says of the cluster's resources and their neighbours.
type ec2Facts struct {
	// tagged is EC2's own index of our tags. It may remember what is deleted.
	tagged []types.TagDescription
	// unindexed is set if that index is denied, so that every kind must be asked.
	unindexed bool
	// otherTags has all the tags of those among them whose kind has no table.
	otherTags []types.TagDescription
	// locked has the IDs of the region's locked snapshots.
	locked []string

	instances   *table[types.Instance]
	interfaces  *table[types.NetworkInterface]
	groups      *table[types.SecurityGroup]
	addresses   *table[types.Address]
	volumes     *table[types.Volume]
	snapshots   *table[types.Snapshot]
	images      *table[types.Image]
	vpcs        *table[types.Vpc]
	subnets     *table[types.Subnet]
	routeTables *table[types.RouteTable]
	acls        *table[types.NetworkAcl]
	gateways    *table[types.InternetGateway]
	nats        *table[types.NatGateway]
	endpoints   *table[types.VpcEndpoint]
	dhcpOptions *table[types.DhcpOptions]
}

func (c *Cloud) newEC2Facts() ec2Facts {
	const inVPC = "vpc-id"
	return ec2Facts{
		instances:   newTable(kindInstance, "i-", inVPC, func(r types.Instance) *string { return r.InstanceId }, c.describeInstances),
		interfaces:  newTable(kindInterface, "eni-", inVPC, func(r types.NetworkInterface) *string { return r.NetworkInterfaceId }, c.describeInterfaces),
		groups:      newTable(kindGroup, "sg-", inVPC, func(r types.SecurityGroup) *string { return r.GroupId }, c.describeGroups),
		addresses:   newTable(kindAddress, "eipalloc-", "", func(r types.Address) *string { return r.AllocationId }, c.describeAddresses),
		volumes:     newTable(kindVolume, "vol-", "", func(r types.Volume) *string { return r.VolumeId }, c.describeVolumes),
		snapshots:   newTable(kindSnapshot, "snap-", "", func(r types.Snapshot) *string { return r.SnapshotId }, c.describeSnapshots),
		images:      newTable(kindImage, "ami-", "", func(r types.Image) *string { return r.ImageId }, c.describeOwnImages),
		vpcs:        newTable(kindVPC, "vpc-", "", func(r types.Vpc) *string { return r.VpcId }, c.describeVPCs),
		subnets:     newTable(kindSubnet, "subnet-", inVPC, func(r types.Subnet) *string { return r.SubnetId }, c.describeSubnets),
		routeTables: newTable(kindRouteTable, "rtb-", inVPC, func(r types.RouteTable) *string { return r.RouteTableId }, c.describeRouteTables),
		acls:        newTable(kindNetworkACL, "acl-", inVPC, func(r types.NetworkAcl) *string { return r.NetworkAclId }, c.describeACLs),
		gateways:    newTable(kindInternetGateway, "igw-", "attachment.vpc-id", func(r types.InternetGateway) *string { return r.InternetGatewayId }, c.describeGateways),
		nats:        newTable(kindNATGateway, "nat-", inVPC, func(r types.NatGateway) *string { return r.NatGatewayId }, c.describeNATs),
		endpoints:   newTable(kindEndpoint, "vpce-", inVPC, func(r types.VpcEndpoint) *string { return r.VpcEndpointId }, c.describeEndpoints),
		dhcpOptions: newTable(kindDHCPOptions, "dopt-", "", func(r types.DhcpOptions) *string { return r.DhcpOptionsId }, c.describeDHCPOptions),
	}
}

func (f *ec2Facts) tables(scope scope) []anyTable {
	tables := []anyTable{f.instances, f.interfaces, f.groups, f.addresses, f.volumes}
	if scope == bootstrapSet {
		return tables
	}
	return append(tables, f.snapshots, f.images, f.vpcs, f.subnets, f.routeTables, f.acls, f.gateways, f.nats, f.endpoints, f.dhcpOptions)
}

// isIDOf tells vpce-0a1b from vpce-svc-0a1b.
func isIDOf(id, prefix string) bool {
	rest, ok := strings.CutPrefix(id, prefix)
	return ok && !strings.Contains(rest, "-")
}

// readEC2Tags finds out which kinds are worth a query.
func (s *search) readEC2Tags(ctx context.Context) error {
	s.ec2 = s.newEC2Facts()
	queries := []filters{{Filter("key", s.keys()...)}}
	if s.uuid != "" {
		queries = append(queries, filters{Filter("key", uuidTag), Filter("value", s.uuid)})
	}
	s.ec2.unindexed = true
	return s.optional("ec2-resource", func(ctx context.Context) error {
		for _, query := range queries {
			tagged, err := s.describeTags(ctx, query)
			if err != nil {
				return err
			}
			s.ec2.tagged = append(s.ec2.tagged, tagged...)
		}
		s.ec2.unindexed = false
		return nil
	})(ctx)
}

type query struct {
	table  anyTable
	filter types.Filter
}

func (s *search) runQueries(ctx context.Context, queries []query) error {
	return parallel.Each(ctx, len(queries), queries, func(ctx context.Context, q query) error {
		kind, _, _ := q.table.describes()
		return s.optional(kind, func(ctx context.Context) error { return q.table.read(ctx, q.filter) })(ctx)
	})
}

func (s *search) readTaggedEC2(ctx context.Context) error {
	var queries []query
	for _, t := range s.ec2.tables(s.scope) {
		_, prefix, _ := t.describes()
		// A key is asked for only if it finds something that the keys before it do not.
		covered := map[string]bool{}
		for _, key := range append(s.keys(), uuidTag) {
			before := len(covered)
			for _, tag := range s.ec2.tagged {
				if text(tag.Key) == key && isIDOf(text(tag.ResourceId), prefix) {
					covered[*tag.ResourceId] = true
				}
			}
			if len(covered) > before && key == uuidTag {
				queries = append(queries, query{t, Filter("tag:"+key, s.uuid)})
			} else if len(covered) > before || s.ec2.unindexed && key != uuidTag {
				queries = append(queries, query{t, Filter("tag-key", key)})
			}
		}
	}
	return s.runQueries(ctx, queries)
}

// readRelatedEC2 finds what has no tag of ours but lives in or uses what has.
func (s *search) readRelatedEC2(ctx context.Context) error {
	ownedVPCs := s.ownedVPCs()
	var queries []query
	for _, t := range s.ec2.tables(s.scope) {
		if _, _, vpcFilter := t.describes(); vpcFilter != "" {
			queries = append(queries, query{t, Filter(vpcFilter, ownedVPCs...)})
		}
	}
	var otherVPCs, groups, subnets, snapshots, mounts []string
	// A mount target's groups tell who else uses its file system.
	for _, system := range s.fileSystems {
		for _, mount := range system.mounts {
			if s.owns(fromEFS(system.Tags)) && !slices.Contains(ownedVPCs, text(mount.VpcId)) {
				otherVPCs, mounts = append(otherVPCs, text(mount.VpcId)), append(mounts, text(mount.NetworkInterfaceId))
			}
		}
	}
	for _, g := range s.ec2.groups.all() {
		t := fromEC2(g.Tags)
		if s.owns(t) && !slices.Contains(ownedVPCs, text(g.VpcId)) && (s.scope != bootstrapSet || s.isBootstrapGroup(g)) {
			otherVPCs, groups = append(otherVPCs, text(g.VpcId)), append(groups, text(g.GroupId))
		}
	}
	for _, subnet := range s.ec2.subnets.all() {
		if s.owns(fromEC2(subnet.Tags)) && !slices.Contains(ownedVPCs, text(subnet.VpcId)) {
			subnets = append(subnets, text(subnet.SubnetId))
		}
	}
	for _, image := range s.ec2.images.all() {
		if s.owns(fromEC2(image.Tags)) {
			snapshots = append(snapshots, snapshotsOf(image)...)
		}
	}
	return s.runQueries(ctx, append(queries,
		query{s.ec2.groups, Filter("vpc-id", sortedSet(otherVPCs)...)},
		query{s.ec2.interfaces, Filter("group-id", groups...)},
		query{s.ec2.interfaces, Filter("subnet-id", subnets...)},
		query{s.ec2.interfaces, Filter("network-interface-id", mounts...)},
		query{s.ec2.snapshots, Filter("snapshot-id", snapshots...)}))
}

func (s *search) ownedVPCs() []string {
	var ids []string
	for _, vpc := range s.ec2.vpcs.all() {
		if c := s.judge(fromEC2(vpc.Tags)); c.standing == ours && c.otherOwner == "" {
			ids = append(ids, text(vpc.VpcId))
		}
	}
	return ids
}

// usedVPCs returns the VPCs that hold anything with a tag of ours.
func (s *search) usedVPCs() map[string]bool {
	used := map[string]bool{}
	note := func(vpc *string, list []types.Tag) {
		if vpc != nil && s.judge(fromEC2(list)).standing >= shared {
			used[*vpc] = true
		}
	}
	for _, vpc := range s.ec2.vpcs.all() {
		note(vpc.VpcId, vpc.Tags)
	}
	for _, subnet := range s.ec2.subnets.all() {
		note(subnet.VpcId, subnet.Tags)
	}
	for _, group := range s.ec2.groups.all() {
		note(group.VpcId, group.Tags)
	}
	for _, instance := range s.ec2.instances.all() {
		note(instance.VpcId, instance.Tags)
	}
	return used
}
