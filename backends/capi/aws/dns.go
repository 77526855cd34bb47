package aws

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	account "provisioner/internal/aws"
	"provisioner/internal/cluster"
	"provisioner/internal/progress"
)

const (
	tagsPerCall   = 10
	cnameTTL      = 10
	spreadTimeout = 10 * time.Minute
)

// ensureDNS makes the private records first, since it is through them that the
// installer's own destroy finds the public ones.
func (p *Platform) ensureDNS(ctx context.Context, vpc string) error {
	dns := p.spec().DNS
	privateZone := dns.PrivateZoneID
	if privateZone == "" {
		// The same for each try, so that Route 53 refuses a repeat.
		reference := p.infraID() + "-" + rand.Text()
		err := settle(ctx, "make the private zone "+p.job.Identity.Domain, func() (err error) {
			privateZone, err = p.ensureZone(ctx, vpc, reference)
			return err
		})
		if err != nil {
			return err
		}
	}
	public, private := lo.FilterReject(dns.Records, func(record cluster.Record, _ int) bool { return record.Public })
	for _, record := range append(private, public...) {
		client, zone := p.cloud().PrivateRoute53, privateZone
		if record.Public {
			client, zone = p.cloud().Route53, dns.PublicZoneID
		}
		if err := settle(ctx, "make the record "+record.Name, func() error { return p.ensureRecord(ctx, client, zone, record) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *Platform) ensureZone(ctx context.Context, vpc, reference string) (string, error) {
	client := p.cloud().PrivateRoute53
	id, err := p.findZone(ctx)
	if err != nil {
		return "", err
	}
	if id == "" {
		made, err := client.CreateHostedZone(ctx, &route53.CreateHostedZoneInput{
			Name: &p.job.Identity.Domain, CallerReference: &reference,
			VPC:              &types.VPC{VPCId: &vpc, VPCRegion: types.VPCRegion(p.job.Identity.Region)},
			HostedZoneConfig: &types.HostedZoneConfig{PrivateZone: true, Comment: new(account.ZoneComment(p.infraID()))},
		})
		if err != nil {
			return "", err
		}
		id = sdk.ToString(made.HostedZone.Id)
		progress.Resource(p.job.Log, "hosted-zone", p.job.Identity.Domain, progress.Created)
	}
	id = strings.TrimPrefix(id, "/hostedzone/")
	for tags := range slices.Chunk(account.Route53Tags(account.OwnedTags(p.job.Description, p.spec().DNS.PrivateZoneTag)), tagsPerCall) {
		input := &route53.ChangeTagsForResourceInput{ResourceType: types.TagResourceTypeHostedzone, ResourceId: &id, AddTags: tags}
		if _, err := client.ChangeTagsForResource(ctx, input); err != nil {
			return "", err
		}
	}
	return id, nil
}

func (p *Platform) findZone(ctx context.Context) (string, error) {
	input := &route53.ListHostedZonesByNameInput{DNSName: &p.job.Identity.Domain}
	for {
		page, err := p.cloud().PrivateRoute53.ListHostedZonesByName(ctx, input)
		if err != nil {
			return "", err
		}
		for _, zone := range page.HostedZones {
			if sameName(zone.Name, p.job.Identity.Domain) && zone.Config != nil && sdk.ToString(zone.Config.Comment) == account.ZoneComment(p.infraID()) {
				return sdk.ToString(zone.Id), nil
			}
		}
		if !page.IsTruncated || !sameName(page.NextDNSName, p.job.Identity.Domain) {
			return "", nil
		}
		input.DNSName, input.HostedZoneId = page.NextDNSName, page.NextHostedZoneId
	}
}

// ensureRecord never overwrites: a name that points elsewhere is another cluster's.
func (p *Platform) ensureRecord(ctx context.Context, client *route53.Client, zone string, record cluster.Record) error {
	balancer, err := p.findBalancer(ctx, record.LoadBalancer)
	if err != nil {
		return err
	}
	wanted := p.recordSet(record.Name, balancer)
	listed, err := client.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{
		HostedZoneId: &zone, StartRecordName: wanted.Name, StartRecordType: wanted.Type, MaxItems: new(int32(1)),
	})
	if err != nil {
		return err
	}
	for _, found := range listed.ResourceRecordSets {
		if !sameName(found.Name, record.Name) || found.Type != wanted.Type {
			continue
		}
		if target := targetOf(found); !sameName(balancer.DNSName, strings.TrimPrefix(target, "dualstack.")) {
			return fmt.Errorf("in zone %s it already points to %s; if no cluster uses it, delete it and run again", zone, target)
		}
		return nil
	}
	changed, err := client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{
		HostedZoneId: &zone, ChangeBatch: &types.ChangeBatch{Changes: []types.Change{{Action: types.ChangeActionCreate, ResourceRecordSet: wanted}}},
	})
	if account.ErrorCode(err) == "InvalidChangeBatch" && strings.Contains(err.Error(), "already exists") {
		return fmt.Errorf("%w: %w", errNotYet, err)
	} else if err != nil {
		return err
	}
	if !record.Public && changed.ChangeInfo.Status != types.ChangeStatusInsync {
		p.dnsChanges = append(p.dnsChanges, sdk.ToString(changed.ChangeInfo.Id))
	}
	progress.Resource(p.job.Log, "dns-record", record.Name, progress.Created)
	return nil
}

func (p *Platform) recordSet(name string, balancer elbtypes.LoadBalancer) *types.ResourceRecordSet {
	if p.spec().DNS.CNAME {
		return &types.ResourceRecordSet{
			Name: &name, Type: types.RRTypeCname, TTL: new(int64(cnameTTL)), ResourceRecords: []types.ResourceRecord{{Value: balancer.DNSName}},
		}
	}
	return &types.ResourceRecordSet{
		Name: &name, Type: types.RRTypeA, AliasTarget: &types.AliasTarget{DNSName: balancer.DNSName, HostedZoneId: balancer.CanonicalHostedZoneId},
	}
}

// BeforeControlPlane waits until api-int is on Route 53's servers. A machine
// that asked too early would be told "no such name" for a quarter of an hour.
func (p *Platform) BeforeControlPlane(ctx context.Context) error {
	if len(p.dnsChanges) == 0 {
		return nil
	}
	wait := progress.StartWait(p.job.Log, "the API's names to spread")
	defer wait.End()
	waiter := route53.NewResourceRecordSetsChangedWaiter(p.cloud().PrivateRoute53, func(o *route53.ResourceRecordSetsChangedWaiterOptions) {
		o.MinDelay, o.MaxDelay = time.Second, 3*time.Second
	})
	for _, change := range p.dnsChanges {
		if err := waiter.Wait(ctx, &route53.GetChangeInput{Id: &change}, spreadTimeout); err != nil {
			return fmt.Errorf("wait for Route 53's change %s: %w", change, err)
		}
	}
	p.dnsChanges = nil
	return nil
}

func targetOf(record types.ResourceRecordSet) string {
	if record.AliasTarget != nil {
		return sdk.ToString(record.AliasTarget.DNSName)
	}
	return sdk.ToString(lo.FirstOrEmpty(record.ResourceRecords).Value)
}

func sameName(a *string, b string) bool {
	return strings.EqualFold(strings.TrimSuffix(sdk.ToString(a), "."), strings.TrimSuffix(b, "."))
}
