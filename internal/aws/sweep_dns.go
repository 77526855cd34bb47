package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/internal/sweep"
)

// recordsPerChange keeps a batch under Route 53's limit on its values' length.
const recordsPerChange = 50

// listDNS comes after the load balancers, which are the records' evidence.
func (s *search) listDNS(ctx context.Context) error {
	var claimed []sweep.Key
	var sharedZones, publicZones []zone
	domains := []string{hostName(s.id.Domain)}
	for _, client := range slices.Compact([]*route53.Client{s.Route53, s.PrivateRoute53}) {
		zones, claims, err := s.judgeZones(ctx, client)
		if err != nil {
			return err
		}
		for _, z := range zones {
			switch c := claims[z.id]; {
			case slices.Contains(claimed, sweep.Key{Kind: kindZone, ID: z.id}):
			case c.standing == ours && !z.private:
				s.keepPublicZone(z, c)
				publicZones = append(publicZones, z)
			case c.standing >= shared:
				claimed = append(claimed, keys(kindZone, z.id)...)
				if c.standing == shared {
					sharedZones = append(sharedZones, z)
				} else {
					domains = append(domains, z.name)
				}
				if err := s.listZone(ctx, z, c); err != nil {
					return err
				}
			case !z.private && client == s.Route53:
				publicZones = append(publicZones, z)
			}
		}
	}
	domains = sortedSet(domains)
	others := slices.Concat(sharedZones, publicZones)
	if s.scope.scans() && (len(domains) > 0 || len(s.usedVPCs()) > 0 || s.holds(kindZone, kindBalancer, kindClassicBalancer, kindRole)) {
		// The first listing's domains serve the later ones, in which the zone is gone.
		known, err := s.domains.get(func() ([]string, error) {
			if len(domains) > 0 {
				return domains, nil
			}
			return s.discoverDomains(ctx, others)
		})
		if err != nil {
			return err
		}
		domains = sortedSet(slices.Concat(domains, known))
	}
	if s.id.Domain == "" && len(claimed) == 0 && len(s.machines(s.ec2.instances.all())) > 0 {
		s.unseenRecords.CompareAndSwap(nil, new("this account has no private zone of the cluster; only metadata.json leads to one behind hostedZoneRole"))
	}
	if reason := s.unseenRecords.Load(); reason != nil {
		s.cannotSee(kindRecord, *reason)
	}
	for _, z := range others {
		for _, domain := range domains {
			if err := s.listRecords(ctx, z, domain, claimed); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *search) keepPublicZone(z zone, c claim) {
	item := resource(kindZone, z.id, z.name)
	item.Data = &sweep.Data{
		Always: true, Reason: "a public zone may serve more than the cluster", Size: fmt.Sprintf("%d records", z.size),
		Command: s.command("route53", "delete-hosted-zone", "--id", z.id),
	}
	s.add(found{Item: item, claim: c})
}

// likelyZones does without a list of all zones if that has several pages, and the
// cluster's domain tells which zones may hold its records.
func (s *search) likelyZones(ctx context.Context, client *route53.Client) ([]zone, error) {
	if s.scope.scans() || s.id.Domain == "" {
		return listZones(ctx, client)
	}
	first, err := client.ListHostedZones(ctx, &route53.ListHostedZonesInput{})
	if err != nil {
		return nil, err
	} else if !first.IsTruncated {
		return convert(first.HostedZones, func(z types.HostedZone) zone { return newZone(client, z) }), nil
	}
	var zones []zone
	for name := hostName(s.id.Domain); name != ""; _, name, _ = strings.Cut(name, ".") {
		named, err := zonesNamed(ctx, client, name)
		if isDenied(err) {
			return listZones(ctx, client)
		} else if err != nil {
			return nil, err
		}
		zones = append(zones, named...)
	}
	return zones, nil
}

// judgeZones reads the tags of only those zones that something points to.
func (s *search) judgeZones(ctx context.Context, client *route53.Client) ([]zone, map[string]claim, error) {
	zones, err := s.likelyZones(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	indexed := s.indexedNames("route53", "hostedzone/")
	var candidates []string
	for _, z := range zones {
		named := within(hostName(s.id.Domain), z.name) || s.id.Domain == "" && (s.couldName(z.name) || s.noGlobalIndex.Load() != nil)
		if z.comment == ZoneComment(s.infraID) || z.private && named || slices.Contains(indexed, z.id) {
			candidates = append(candidates, z.id)
		}
	}
	tagsOf, err := zoneTags(ctx, client, candidates)
	claims := map[string]claim{}
	for _, z := range zones {
		t, judged := tagsOf[z.id]
		if !judged {
			continue
		}
		c := s.judge(t)
		// The tags take several calls, so some may be there without the one that counts.
		if _, tagged := t[ClusterTag(s.infraID)]; z.private && z.comment == ZoneComment(s.infraID) && c.standing < shared && !tagged {
			c.standing, c.evidence = ours, "comment "+z.comment
		}
		claims[z.id] = c
	}
	return zones, claims, err
}

func (s *search) listZone(ctx context.Context, z zone, c claim) error {
	f := found{Item: resource(kindZone, z.id, z.name), claim: c, facts: Zone{Records: z.size}, untag: func(ctx context.Context, keys []string) error {
		return only(z.client.ChangeTagsForResource(ctx, &route53.ChangeTagsForResourceInput{
			ResourceType: types.TagResourceTypeHostedzone, ResourceId: &z.id, RemoveTagKeys: keys,
		}))
	}}
	f.Remove = func(ctx context.Context) error {
		return only(z.client.DeleteHostedZone(ctx, &route53.DeleteHostedZoneInput{Id: &z.id}))
	}
	s.hints.zones = append(s.hints.zones, z)
	if c.standing == shared || c.otherOwner != "" {
		s.add(f)
		return nil
	}
	records, err := z.content(ctx)
	if err != nil {
		return unlessGone(err)
	}
	s.add(f)
	s.noteOrphans(z, records)
	// Route 53 takes five calls a second, so the first record to go takes the rest along.
	var emptied memo[struct{}]
	for _, record := range records {
		item := recordItem(z, record)
		item.ProvenBy = keys(kindZone, z.id)
		if s.noteAPIRecord(record); !s.isClusterRecord(z, record) {
			item.Value = recordValue(record)
		}
		item.Remove = func(ctx context.Context) error {
			return only(emptied.get(func() (struct{}, error) { return struct{}{}, z.empty(ctx) }))
		}
		s.addRecord(z, record, item, "in the cluster's own zone "+z.id)
	}
	return nil
}

// content returns the records that keep a zone from being deleted.
func (z zone) content(ctx context.Context) ([]types.ResourceRecordSet, error) {
	records, err := z.records(ctx, z.name)
	return slices.DeleteFunc(records, func(r types.ResourceRecordSet) bool {
		return hostName(text(r.Name)) == z.name && (r.Type == types.RRTypeSoa || r.Type == types.RRTypeNs)
	}), err
}

func (z zone) empty(ctx context.Context) error {
	records, err := z.content(ctx)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(records, recordsPerChange) {
		if err := z.deleteRecords(ctx, batch...); ErrorCode(err) == "InvalidChangeBatch" { // changed since it was read
			return inUse("%v", concise(err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *search) addRecord(z zone, record types.ResourceRecordSet, item sweep.Item, evidence string) {
	if item.For, item.ByCluster = "public", strings.HasPrefix(item.Name, "*.apps."); z.private {
		item.For = "private"
	}
	s.add(found{Item: item, claim: claim{}.presumed(evidence), facts: Record{z.id, string(record.Type), soleTarget(record)}})
}

func recordItem(z zone, record types.ResourceRecordSet) sweep.Item {
	name := hostName(text(record.Name))
	id := z.id + "/" + name + "/" + string(record.Type)
	if record.SetIdentifier != nil {
		id += "/" + *record.SetIdentifier
	}
	return resource(kindRecord, id, name)
}
