package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
)

// CheckAccount refuses an account that lacks what the cluster was built on. A
// question that gets no answer refuses nothing.
func (c *Cloud) CheckAccount(ctx context.Context, d *cluster.Description) error {
	const remedy = "check the credentials"
	dns := d.AWS.DNS
	lacksZone := func(client *route53.Client, wanted func(zone) bool) bool {
		zones, err := listZones(ctx, client)
		return err == nil && !slices.ContainsFunc(zones, wanted)
	}
	hasID := func(z zone, id string) bool { return z.id == strings.TrimPrefix(id, "/hostedzone/") }
	isPublicZone := func(z zone) bool {
		return hasID(z, dns.PublicZoneID) || dns.PublicZoneID == "" && !z.private && z.name == hostName(d.BaseDomain)
	}
	if slices.ContainsFunc(dns.Records, func(r cluster.Record) bool { return r.Public }) && lacksZone(c.Route53, isPublicZone) {
		return model.Refuse("this account lacks the cluster's public hosted zone %s; %s", strings.TrimSpace(d.BaseDomain+" "+dns.PublicZoneID), remedy)
	}
	if ids := subnetIDs(d.AWS); len(ids) > 0 {
		if subnets, err := c.describeSubnets(ctx, filters{Filter("subnet-id", ids...)}); err == nil && len(subnets) == 0 {
			return model.Refuse("this account has none of the cluster's subnets (%s) in %s; %s", strings.Join(ids, ", "), c.id.Region, remedy)
		}
	}
	if id := dns.PrivateZoneID; id != "" && lacksZone(c.PrivateRoute53, func(z zone) bool { return hasID(z, id) }) {
		return model.Refuse("this account lacks the cluster's hostedZone %s; %s", id, remedy)
	}
	return context.Cause(ctx)
}
