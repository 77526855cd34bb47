package openstack

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
)

// otherRegionsLimit is how long the other regions together may take to answer.
const otherRegionsLimit = 15 * time.Second

// CheckAccount refuses a project that lacks what the cluster was built on. A
// lookup that fails shows nothing.
func (c *Cloud) CheckAccount(ctx context.Context, d *cluster.Description) error {
	o := d.OpenStack
	var missing []string
	want := func(in collection, field, value string) {
		if value == "" {
			return
		}
		found, err := c.visible(ctx, in, url.Values{field: {value}})
		if err != nil {
			c.log.Debug("cannot tell whether there is a "+in.kind+" "+value, "error", err)
		} else if len(found) == 0 {
			missing = append(missing, in.kind+" "+value)
		}
	}
	want(networks(), "name", o.ExternalNetwork)
	if n := o.Network; n.Existing {
		want(networks(), idOrName(n.ID), cmp.Or(n.ID, n.Name))
		want(subnets(), idOrName(n.SubnetID), cmp.Or(n.SubnetID, n.SubnetName))
	}
	for _, vip := range filter(o.VIPPorts, func(p cluster.VIPPort) bool { return p.FloatingIP.IsValid() }) {
		want(floatingIPs(), "floating_ip_address", vip.FloatingIP.String())
	}
	_, absent, _ := c.lookUpExtras(ctx, o, networks()) // a failure gives none
	for _, id := range absent {
		missing = append(missing, KindNetwork+" "+id)
	}
	if len(missing) > 0 {
		return model.Refuse("the cluster was built on %s, which this project does not have; check the credentials and the region", strings.Join(missing, ", "))
	}
	return ctx.Err()
}

// checkRegion refuses a listing of one region while the cluster's servers are in
// another. Regions may share Swift and Glance, and with them its registry and image.
func (h *observation) checkRegion(ctx context.Context) error {
	if len(h.securityGroups) > 0 || slices.ContainsFunc(h.servers, h.ownsServer) {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, otherRegionsLimit)
	defer cancel()
	others := lo.Without(h.regions, h.region)
	found, failures := make([]error, len(others)), make([]error, len(others))
	err := parallel.Each(limited, len(others), lo.Range(len(others)), func(ctx context.Context, i int) error {
		there := Cloud{Session: new(*h.Session), infraID: h.infraID}
		there.region = others[i]
		if there.compute = there.client(openstack.NewComputeV2, h.availability, "compute"); there.compute == nil {
			return nil
		}
		switch servers, err := there.candidateServers(ctx, h.scope); {
		case slices.ContainsFunc(servers, h.ownsServer):
			found[i] = model.Refuse("cluster %s has its servers in region %s, not in %s; set OS_REGION_NAME=%[2]s", h.infraID, there.region, h.region)
		case err != nil && !isDenied(err) && len(h.images)+len(h.containerItems()) > 0:
			failures[i] = failuref("cannot tell whether cluster %s runs in region %s, which may share its images and containers: %w",
				h.infraID, there.region, err)
		}
		return nil
	})
	return cmp.Or(err, ctx.Err(), cmp.Or(found...), cmp.Or(failures...))
}
