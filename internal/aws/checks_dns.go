package aws

import (
	"context"
	"errors"
	"slices"
	"strings"

	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
)

func (in *inspection) serves(vpcs []dnstypes.VPC) bool {
	return slices.ContainsFunc(vpcs, func(vpc dnstypes.VPC) bool { return text(vpc.VPCId) == in.d.AWS.VPC.ID })
}

func (in *inspection) checkHostedZones(ctx context.Context) error {
	dns, domain := in.d.AWS.DNS, hostName(in.d.Domain)
	if dns.PublicZoneID != "" {
		z, _, err := getZone(ctx, in.Route53, dns.PublicZoneID)
		const remedy = "Use the account that the assets were made for, or generate them again."
		switch {
		case IsNotFound(err):
			in.fail(remedy, "the public hosted zone %s that the assets name does not exist in this account", dns.PublicZoneID)
		case err != nil:
			return err
		case z.private || !within(domain, z.name):
			in.fail(remedy, "the hosted zone %s (%s) is not a public zone for %s", z.id, z.name, domain)
		}
	}
	if dns.PrivateZoneID == "" {
		return in.checkZoneConflict(ctx)
	}
	z, vpcs, err := getZone(ctx, in.PrivateRoute53, dns.PrivateZoneID)
	const remedy = "Correct platform.aws.hostedZone and hostedZoneRole" + regenerate
	_, roleRefused := errors.AsType[*credentialsError](err)
	switch {
	case roleRefused && isDenied(err):
		in.fail("Let these credentials assume the role.", "the hostedZoneRole %s cannot be assumed", in.id.HostedZoneRole)
	case IsNotFound(err):
		in.fail(remedy, "the hosted zone %s does not exist", dns.PrivateZoneID)
	case err != nil:
		return err
	case !z.private || !within(domain, z.name):
		in.fail(remedy, "the hosted zone %s (%s) is not a private zone for %s", z.id, z.name, domain)
	case !in.serves(vpcs):
		in.fail("Associate the zone with the VPC.", "the hosted zone %s is not associated with %s", z.id, in.d.AWS.VPC.ID)
	}
	return nil
}

// checkZoneConflict looks for a zone that would make Route 53 refuse ours.
func (in *inspection) checkZoneConflict(ctx context.Context) error {
	if !in.d.AWS.VPC.Existing {
		return nil
	}
	zones, err := listZones(ctx, in.Route53)
	if err != nil {
		return err
	}
	for _, z := range zones {
		if !z.private || z.name != hostName(in.d.Domain) || z.comment == ZoneComment(in.d.InfraID) {
			continue
		}
		_, vpcs, err := getZone(ctx, in.Route53, z.id)
		if err != nil {
			return err
		}
		tagsOf, err := zoneTags(ctx, in.Route53, []string{z.id})
		if err != nil {
			return err
		}
		if in.serves(vpcs) && !in.owner().owns(tagsOf[z.id]) {
			in.fail("Destroy the cluster that it belongs to, or choose another metadata.name or name the zone in platform.aws.hostedZone"+regenerate,
				"%s already has a private hosted zone for %s (%s)", in.d.AWS.VPC.ID, z.name, z.id)
		}
	}
	return nil
}

func (in *inspection) checkAPINames(ctx context.Context) error {
	dns := in.d.AWS.DNS
	for _, wanted := range dns.Records {
		z := zone{client: in.PrivateRoute53, id: dns.PrivateZoneID}
		if wanted.Public {
			z = zone{client: in.Route53, id: dns.PublicZoneID}
		}
		if z.id == "" {
			continue
		}
		name := hostName(wanted.Name)
		records, err := z.records(ctx, name)
		if unlessGone(err) != nil { // a missing zone is another check's finding
			return err
		}
		for _, record := range records {
			address := slices.Contains([]dnstypes.RRType{dnstypes.RRTypeA, dnstypes.RRTypeAaaa, dnstypes.RRTypeCname, dnstypes.RRTypeNs}, record.Type)
			targets := targetsOf(record)
			if hostName(text(record.Name)) != name || !address || slices.ContainsFunc(targets, in.owner().isAPIBalancerHost) {
				continue
			}
			if len(targets) == 0 {
				targets = convert(record.ResourceRecords, func(r dnstypes.ResourceRecord) string { return text(r.Value) })
			}
			in.fail("Destroy the cluster that uses the name, or delete the record if it is a leftover, or choose another metadata.name"+regenerate,
				"the name %s is taken: in the zone %s it points at %s", name, z.id, strings.Join(targets, ", "))
		}
	}
	return nil
}
