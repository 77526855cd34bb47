package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
)

// zone is a hosted zone with the client that can reach it.
type zone struct {
	client            *route53.Client
	id, name, comment string
	private           bool
	size              int64
}

func newZone(client *route53.Client, z types.HostedZone) zone {
	made := zone{client: client, id: strings.TrimPrefix(text(z.Id), "/hostedzone/"), name: hostName(text(z.Name))}
	if z.ResourceRecordSetCount != nil {
		made.size = *z.ResourceRecordSetCount
	}
	if z.Config != nil {
		made.private, made.comment = z.Config.PrivateZone, text(z.Config.Comment)
	}
	return made
}

// hostName undoes the ways in which Route 53 spells one name.
func hostName(name string) string {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	return strings.Replace(name, `\052`, "*", 1)
}

// within is true for a domain and the names below it, and false for no domain.
func within(name, domain string) bool {
	return domain != "" && (name == domain || strings.HasSuffix(name, "."+domain))
}

func listZones(ctx context.Context, client *route53.Client) ([]zone, error) {
	return Collect(ctx, route53.NewListHostedZonesPaginator(client, &route53.ListHostedZonesInput{}), func(p *route53.ListHostedZonesOutput) []zone {
		return convert(p.HostedZones, func(z types.HostedZone) zone { return newZone(client, z) })
	})
}

// zonesNamed reads a list that is sorted by name, from the one that is asked for.
func zonesNamed(ctx context.Context, client *route53.Client, name string) (zones []zone, err error) {
	for input := (&route53.ListHostedZonesByNameInput{DNSName: &name}); ; {
		page, err := client.ListHostedZonesByName(ctx, input)
		if err != nil {
			return nil, err
		}
		for _, z := range page.HostedZones {
			if hostName(text(z.Name)) == name {
				zones = append(zones, newZone(client, z))
			}
		}
		if !page.IsTruncated || hostName(text(page.NextDNSName)) != name {
			return zones, nil
		}
		input.DNSName, input.HostedZoneId = page.NextDNSName, page.NextHostedZoneId
	}
}

// getZone also returns the VPCs that a private zone serves.
func getZone(ctx context.Context, client *route53.Client, id string) (zone, []types.VPC, error) {
	out, err := client.GetHostedZone(ctx, &route53.GetHostedZoneInput{Id: &id})
	if err != nil {
		return zone{}, nil, err
	}
	return newZone(client, *out.HostedZone), out.VPCs, nil
}

func zoneTags(ctx context.Context, client *route53.Client, ids []string) (map[string]tags, error) {
	const zonesPerCall = 10
	return tagsInBatches(ids, zonesPerCall, func(batch []string, into map[string]tags) error {
		out, err := client.ListTagsForResources(ctx, &route53.ListTagsForResourcesInput{ResourceType: types.TagResourceTypeHostedzone, ResourceIds: batch})
		if err != nil {
			return err
		}
		for _, set := range out.ResourceTagSets {
			into[text(set.ResourceId)] = tagMap(set.Tags, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
		}
		return nil
	})
}

// records returns the records at and below a name. Route 53 sorts them by their
// reversed labels, so only that stretch of the zone is read.
func (z zone) records(ctx context.Context, top string) ([]types.ResourceRecordSet, error) {
	reversed := func(name string) string {
		labels := strings.Split(name, ".")
		slices.Reverse(labels)
		return strings.Join(labels, ".") + "."
	}
	input := &route53.ListResourceRecordSetsInput{HostedZoneId: &z.id}
	if top != z.name {
		input.StartRecordName = new(top + ".")
	}
	var records []types.ResourceRecordSet
	for {
		page, err := z.client.ListResourceRecordSets(ctx, input)
		if err != nil {
			return nil, concise(err)
		}
		for _, record := range page.ResourceRecordSets {
			if within(hostName(text(record.Name)), top) {
				records = append(records, record)
			}
		}
		next := hostName(text(page.NextRecordName))
		if !page.IsTruncated || !within(next, top) && reversed(next) > reversed(top) {
			return records, nil
		}
		input.StartRecordName, input.StartRecordType, input.StartRecordIdentifier = page.NextRecordName, page.NextRecordType, page.NextRecordIdentifier
	}
}

// targetsOf returns the hosts that an alias or a CNAME points at.
func targetsOf(record types.ResourceRecordSet) []string {
	var hosts []string
	if record.AliasTarget != nil {
		hosts = append(hosts, text(record.AliasTarget.DNSName))
	} else if record.Type == types.RRTypeCname {
		hosts = convert(record.ResourceRecords, func(r types.ResourceRecord) string { return text(r.Value) })
	}
	return convert(hosts, func(host string) string { return strings.TrimPrefix(hostName(host), "dualstack.") })
}

// soleTarget returns the one host that a record points at, or "".
func soleTarget(record types.ResourceRecordSet) string {
	if hosts := targetsOf(record); len(hosts) == 1 {
		return hosts[0]
	}
	return ""
}

// isAPIBalancerHost recognises the DNS name of an API load balancer of ours by
// itself, which outlives the load balancer.
func (o owner) isAPIBalancerHost(host string) bool {
	first, rest, _ := strings.Cut(host, ".")
	if !strings.Contains("."+rest, ".elb.") {
		return false
	}
	return slices.ContainsFunc(o.apiBalancers(), func(name string) bool {
		serial, ok := strings.CutPrefix(first, strings.ToLower(name)+"-")
		return ok && serial != "" && strings.Trim(serial, "0123456789abcdef") == ""
	})
}

func (z zone) deleteRecords(ctx context.Context, records ...types.ResourceRecordSet) error {
	changes := convert(records, func(r types.ResourceRecordSet) types.Change {
		return types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: &r}
	})
	return only(z.client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &z.id, ChangeBatch: &types.ChangeBatch{Changes: changes}}))
}
