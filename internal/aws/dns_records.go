package aws

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// recordsPerChange keeps a batch under Route 53's limit on its values' length.
const recordsPerChange = 50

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

// content returns the records that keep a zone from being deleted.
func (z zone) content(ctx context.Context) ([]types.ResourceRecordSet, error) {
	records, err := z.records(ctx, z.name)
	return slices.DeleteFunc(records, func(r types.ResourceRecordSet) bool {
		return hostName(text(r.Name)) == z.name && (r.Type == types.RRTypeSoa || r.Type == types.RRTypeNs)
	}), err
}

func valuesOf(record types.ResourceRecordSet) []string {
	return convert(record.ResourceRecords, func(r types.ResourceRecord) string { return text(r.Value) })
}

// targetsOf returns the hosts that an alias or a CNAME points at.
func targetsOf(record types.ResourceRecordSet) []string {
	var hosts []string
	if record.AliasTarget != nil {
		hosts = append(hosts, text(record.AliasTarget.DNSName))
	} else if record.Type == types.RRTypeCname {
		hosts = valuesOf(record)
	}
	return convert(hosts, func(host string) string { return strings.TrimPrefix(hostName(host), "dualstack.") })
}

// soleTarget returns the one host that a record points at, or "".
func soleTarget(record types.ResourceRecordSet) string {
	hosts := targetsOf(record)
	return lo.Ternary(len(hosts) == 1, lo.FirstOrEmpty(hosts), "")
}

// isAPIBalancerHost recognises the DNS name of an API load balancer of ours by
// itself, which outlives the load balancer.
func (o owner) isAPIBalancerHost(host string) bool {
	first, rest, _ := strings.Cut(host, ".")
	return strings.Contains("."+rest, ".elb.") && slices.ContainsFunc(o.apiBalancers(), func(name string) bool {
		serial, ok := strings.CutPrefix(first, strings.ToLower(name)+"-")
		return ok && serial != "" && strings.Trim(serial, "0123456789abcdef") == ""
	})
}

func recordItem(z zone, record types.ResourceRecordSet) sweep.Item {
	name := hostName(text(record.Name))
	id := z.id + "/" + name + "/" + string(record.Type)
	if record.SetIdentifier != nil {
		id += "/" + *record.SetIdentifier
	}
	return resource(kindRecord, id, name)
}

func (s *search) addRecord(z zone, record types.ResourceRecordSet, item sweep.Item, evidence string) {
	item.For, item.ByCluster = lo.Ternary(z.private, "private", "public"), strings.HasPrefix(item.Name, "*.apps.")
	s.add(found{Item: item, ownership: oursBy(evidence), facts: Record{z.id, string(record.Type), soleTarget(record)}})
}

// ourTarget returns the load balancer of ours that a record points at, or "".
func (s *search) ourTarget(record types.ResourceRecordSet) string {
	host := soleTarget(record)
	if _, listed := s.ourBalancer(host); listed || s.isAPIBalancerHost(host) {
		return host
	}
	return ""
}

// listRecords finds our records in a zone that is not ours. A name proves
// nothing there, as two clusters can have the same one.
func (s *search) listRecords(ctx context.Context, z zone, domain string, clusterZones []sweep.Key) error {
	if !within(domain, z.name) {
		return nil
	}
	records, err := z.records(ctx, domain)
	for _, record := range records {
		item := recordItem(z, record)
		item.ProvenBy = slices.Clone(clusterZones) // they tell the domain to a run that has only the ID
		item.Remove = func(ctx context.Context) error { return z.deleteUnchanged(ctx, domain, record) }
		if host := s.ourTarget(record); host != "" {
			s.noteAPIRecord(record)
			// An API load balancer may go first if a zone is left to lead to the record.
			provenByName := s.isAPIBalancerHost(host) && len(clusterZones) > 0 && s.id.HostedZoneRole == ""
			if balancer, listed := s.ourBalancer(host); listed && !provenByName {
				item.ProvenBy = append(item.ProvenBy, balancer.Key())
			}
			s.addRecord(z, record, item, "points at the cluster's load balancer "+host)
		} else if same, ok := s.orphanLike(record); ok {
			item.ProvenBy = append(item.ProvenBy, same.zoneContent...)
			s.addRecord(z, record, item, "points at the deleted load balancer "+same.host+", as its twin in the cluster's own zone does")
		}
	}
	return unlessGone(err)
}

// isClusterRecord tells the API's and the routers' records in the cluster's own
// zone from those that others put there.
func (s *search) isClusterRecord(z zone, record types.ResourceRecordSet) bool {
	name := hostName(text(record.Name))
	wellKnown := slices.Contains([]string{"api." + z.name, "api-int." + z.name, "*.apps." + z.name}, name)
	return (wellKnown || strings.HasPrefix(name, "*.")) && s.ourTarget(record) != "" ||
		wellKnown && serviceBalancerHost.MatchString(soleTarget(record))
}

// recordValue has all that it takes to make the record again.
func recordValue(r types.ResourceRecordSet) string {
	words := []string{string(r.Type)}
	if r.TTL != nil {
		words = append(words, fmt.Sprint("TTL=", *r.TTL))
	}
	if values := valuesOf(r); len(values) > 0 {
		words = append(words, strings.Join(values, ", "))
	}
	r.Name, r.Type, r.TTL, r.ResourceRecords = nil, "", nil, nil
	return strings.Join(append(words, settingsOf("", reflect.ValueOf(r))...), " ")
}

// settingsOf spells the fields that are set as Route 53 names them, so that a
// routing policy which it adds later is not lost.
func settingsOf(name string, v reflect.Value) (words []string) {
	if v.IsZero() {
		return nil
	}
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return []string{fmt.Sprintf("%s=%v", name, v)}
	}
	for field, value := range v.Fields() {
		if field.IsExported() {
			words = append(words, settingsOf(strings.TrimPrefix(name+"."+field.Name, "."), value)...)
		}
	}
	return words
}

// orphan is the ingress operator's record in the cluster's own zone, after the
// router's load balancer was deleted. Only it still tells whose that was.
type orphan struct {
	name, host string
	// zoneContent is every record of the zone, as they are deleted together.
	zoneContent []sweep.Key
}

// Kubernetes names a service's load balancer after the service's UID.
var serviceBalancerHost = regexp.MustCompile(`^(internal-)?a[0-9a-f]{31}-[0-9a-f]+\.([a-z0-9-]+\.)?elb\.`)

// noteOrphans is strict, since users copy public records of their own into the
// private zone, which would otherwise hide them from the VPC.
func (s *search) noteOrphans(z zone, records []types.ResourceRecordSet) {
	for _, record := range records {
		name, host := hostName(text(record.Name)), soleTarget(record)
		deleted := strings.Contains(host, "."+s.id.Region+".") && !slices.Contains(s.balancerHosts, host)
		if name == "*.apps."+z.name && serviceBalancerHost.MatchString(host) && deleted {
			content := convert(records, func(r types.ResourceRecordSet) sweep.Key { return recordItem(z, r).Key() })
			s.orphans = append(s.orphans, orphan{name, host, content})
		}
	}
}

func (s *search) orphanLike(record types.ResourceRecordSet) (orphan, bool) {
	return lo.Find(s.orphans, func(o orphan) bool { return o.name == hostName(text(record.Name)) && o.host == soleTarget(record) })
}

// deleteUnchanged relies on Route 53 deleting only an exact match, so a record
// that someone has pointed elsewhere meanwhile stays.
func (z zone) deleteUnchanged(ctx context.Context, domain string, record types.ResourceRecordSet) error {
	refused := z.deleteRecords(ctx, record)
	if ErrorCode(refused) != "InvalidChangeBatch" {
		return refused
	}
	now, err := z.records(ctx, domain)
	if slices.ContainsFunc(now, func(r types.ResourceRecordSet) bool { return reflect.DeepEqual(r, record) }) {
		return refused
	}
	return err
}

// discoverDomains is the last resort, with no metadata and no private zone: it
// reads whole zones until the cluster's well-known names turn up.
func (s *search) discoverDomains(ctx context.Context, zones []zone) ([]string, error) {
	for _, z := range zones {
		records, err := z.records(ctx, z.name)
		if isDenied(err) {
			s.unseenRecords.Store(new(fmt.Sprintf("the zone %s could not be searched for the cluster's domain: %v", z.id, err)))
		} else if unlessGone(err) != nil {
			return nil, err
		}
		var domains []string
		for _, record := range records {
			for _, prefix := range []string{"api.", "api-int.", "*.apps."} {
				if domain, ok := strings.CutPrefix(hostName(text(record.Name)), prefix); ok && s.ourTarget(record) != "" && s.couldName(domain) {
					domains = append(domains, domain)
				}
			}
		}
		if len(domains) > 0 {
			return sortedSet(domains), nil
		}
	}
	return nil, nil
}

// couldName keeps a user's own api.example.com from passing for the cluster's:
// an infrastructure ID starts with the cluster's name, cut short if need be.
func (o owner) couldName(domain string) bool {
	name := o.infraID[:max(strings.LastIndex(o.infraID, "-"), 1)]
	flat := strings.Join(strings.FieldsFunc(domain, func(r rune) bool { return r == '.' || r == '-' }), "-")
	return strings.HasPrefix(flat, strings.ToLower(name))
}

func (z zone) deleteRecords(ctx context.Context, records ...types.ResourceRecordSet) error {
	changes := convert(records, func(r types.ResourceRecordSet) types.Change {
		return types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: &r}
	})
	return only(z.client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &z.id, ChangeBatch: &types.ChangeBatch{Changes: changes}}))
}

func (z zone) empty(ctx context.Context) error {
	records, err := z.content(ctx)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(records, recordsPerChange) {
		if err := z.deleteRecords(ctx, batch...); err != nil {
			return inUseIf("InvalidChangeBatch", err) // changed since it was read
		}
	}
	return nil
}
