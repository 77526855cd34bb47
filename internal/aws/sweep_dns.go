package aws

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/internal/sweep"
)

// recordsPerChange keeps a batch under Route 53's limit on its values' length.
const recordsPerChange = 50

// listDNS comes after the load balancers, which are the records' evidence.
func (s *survey) listDNS(ctx context.Context) error {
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
	if len(domains) == 0 && len(s.balancerNames) > 0 {
		var err error
		if domains, err = s.domains.get(func() ([]string, error) { return s.discoverDomains(ctx, others) }); err != nil {
			return err
		}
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

// judgeZones reads the tags of only those zones that something points to.
func (s *survey) judgeZones(ctx context.Context, client *route53.Client) ([]zone, map[string]claim, error) {
	zones, err := listZones(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	indexed := s.indexedNames("route53", "hostedzone/")
	var candidates []string
	for _, z := range zones {
		if z.comment == ZoneComment(s.infraID) || z.private && within(hostName(s.id.Domain), z.name) || slices.Contains(indexed, z.id) {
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

func (s *survey) listZone(ctx context.Context, z zone, c claim) error {
	f := found{Item: resource(kindZone, z.id, z.name), claim: c, untag: func(ctx context.Context, keys []string) error {
		return only(z.client.ChangeTagsForResource(ctx, &route53.ChangeTagsForResourceInput{
			ResourceType: types.TagResourceTypeHostedzone, ResourceId: &z.id, RemoveTagKeys: keys,
		}))
	}}
	f.Remove = func(ctx context.Context) error {
		return only(z.client.DeleteHostedZone(ctx, &route53.DeleteHostedZoneInput{Id: &z.id}))
	}
	if s.id.Domain == "" && len(s.ownedVPCs()) == 0 {
		if err := s.checkZoneRegion(ctx, z); err != nil {
			return err
		}
	}
	if c.standing == shared || c.rival != "" {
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
		item.Remove = func(ctx context.Context) error {
			return only(emptied.get(func() (struct{}, error) { return struct{}{}, z.empty(ctx) }))
		}
		s.add(found{Item: item, claim: claim{}.presumed("in the cluster's own zone " + z.id)})
	}
	return nil
}

// checkZoneRegion catches a mistaken region. DNS and IAM are global, so a sweep
// would take them from the cluster, leave its machines running, and succeed.
func (c *Cloud) checkZoneRegion(ctx context.Context, z zone) error {
	_, vpcs, err := getZone(ctx, z.client, z.id)
	if err != nil {
		return unlessGone(err)
	}
	regions := convert(vpcs, func(vpc types.VPC) string { return string(vpc.VPCRegion) })
	if len(regions) == 0 || regions[0] == "" || slices.Contains(regions, c.id.Region) {
		return nil
	}
	return misconfigured("cluster %s is not in %s: its private zone %s serves a VPC in %s; give that as --region",
		c.id.InfraID, c.id.Region, z.name, regions[0])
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

func recordItem(z zone, record types.ResourceRecordSet) sweep.Item {
	name := hostName(text(record.Name))
	id := z.id + "/" + name + "/" + string(record.Type)
	if record.SetIdentifier != nil {
		id += "/" + *record.SetIdentifier
	}
	return resource(kindRecord, id, name)
}
