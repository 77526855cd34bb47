package openstack

import (
	"context"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
	"provisioner/internal/redact"
	"provisioner/internal/sweep"
)

// List finds the clusters in the project of the named cloud, down to those of
// which only data or an address is left.
func List(ctx context.Context, cloudName string, log *slog.Logger, secrets *redact.Set) ([]cloud.Summary, error) {
	s, err := openSession(ctx, cloudName, log, secrets)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }()
	return s.clusters(ctx)
}

func (s *Session) clusters(ctx context.Context) ([]cloud.Summary, error) {
	h := &holdings{}
	lookups := []parallel.Step{
		parallel.Into(&h.projectServers, func(ctx context.Context) ([]server, error) { return s.projectServers(ctx, nil) }),
		parallel.Into(&h.images, func(ctx context.Context) ([]images.Image, error) { return s.projectImages(ctx, url.Values{}) }),
		parallel.Into(&h.projectVolumes, s.projectVolumes),
		parallel.Into(&h.projectSnapshots, s.projectSnapshots),
		parallel.Into(&h.projectFloatingIPs, s.projectFloatingIPs),
		func(ctx context.Context) error { return s.listBackups(ctx, h) },
		func(ctx context.Context) error { return s.listContainers(ctx, h) },
		func(ctx context.Context) error {
			return s.listShares(ctx, h, func(found share) bool { return found.Metadata[manilaDriverKey] != "" })
		},
	}
	collections := []collection{networks(), routers(), securityGroups(), ports()}
	objects := make([][]object, len(collections))
	for i, in := range collections {
		lookups = append(lookups, parallel.Into(&objects[i], func(ctx context.Context) ([]object, error) {
			return s.inProject(ctx, in, url.Values{"fields": {"project_id", "description", "tags", "created_at"}})
		}))
	}
	if err := parallel.Run(ctx, lookups...); err != nil {
		return nil, err
	}
	for _, unseen := range h.unseen {
		s.log.Warn("a cluster of which only a " + unseen.Kind + " is left may be missing: " + unseen.Reason)
	}

	found := census{}
	for _, o := range slices.Concat(append(objects, h.projectFloatingIPs)...) {
		found.addTagged(append(o.Tags, o.Description), o.created())
	}
	hasNetwork := maps.Clone(found)
	found.addHoldings(h, s.project.ID)
	all, projectImages := slices.SortedFunc(maps.Values(found), func(a, b cloud.Summary) int { return strings.Compare(a.InfraID, b.InfraID) }), h.images
	for i, sum := range all {
		if _, has := hasNetwork[sum.InfraID]; !has {
			c := &Cloud{Session: s, infraID: sum.InfraID}
			h.images = filter(projectImages, func(image images.Image) bool { return slices.Contains(image.Tags, c.tag()) })
			state := sweep.Policy{}.State(c.listing(h))
			all[i].DataOnly = len(state.Resources) == 0 && len(state.Kept) > 0
		}
	}
	return all, nil
}

// census adds up what is seen of each cluster.
type census map[string]cloud.Summary

func (c census) addHoldings(h *holdings, projectID string) {
	for _, v := range h.projectServers {
		id := v.Metadata[ownerKey]
		c.add(cloud.Summary{InfraID: id, Created: v.Created, Machines: 1, BootstrapRunning: v.Name == id+"-bootstrap"})
	}
	for _, image := range h.images {
		c.addTagged(image.Tags, image.CreatedAt)
	}
	for _, key := range []string{ownerKey, cinderDriverKey} {
		for _, v := range h.projectVolumes {
			c.add(cloud.Summary{InfraID: v.Metadata[key], Created: v.CreatedAt})
		}
		for _, s := range h.projectSnapshots {
			c.add(cloud.Summary{InfraID: s.Metadata[key], Created: s.CreatedAt})
		}
		for _, b := range h.projectBackups {
			c.add(cloud.Summary{InfraID: b.metadata()[key], Created: b.CreatedAt})
		}
	}
	for _, s := range filter(h.projectShares, func(s share) bool { return s.ProjectID == projectID }) {
		c.add(cloud.Summary{InfraID: s.Metadata[manilaDriverKey]})
	}
	for _, found := range h.projectContainers {
		c.add(cloud.Summary{InfraID: found.owner})
	}
	for _, address := range h.projectFloatingIPs {
		if address.PortID == "" && strings.HasPrefix(address.Description, serviceAddressDescription) {
			c.add(cloud.Summary{InfraID: namedCluster(address.Description), Created: address.created()})
		}
	}
}

func (c census) addTagged(tags []string, created time.Time) {
	for _, tag := range tags {
		if id, ok := strings.CutPrefix(tag, ownerKey+"="); ok {
			c.add(cloud.Summary{InfraID: id, Created: created})
		}
	}
}

func (c census) add(seen cloud.Summary) {
	if cluster.ValidateInfraID(seen.InfraID) != nil {
		return
	}
	sum := c[seen.InfraID]
	sum.InfraID = seen.InfraID
	sum.Machines += seen.Machines
	sum.BootstrapRunning = sum.BootstrapRunning || seen.BootstrapRunning
	if sum.Created.IsZero() || (!seen.Created.IsZero() && seen.Created.Before(sum.Created)) {
		sum.Created = seen.Created
	}
	c[seen.InfraID] = sum
}
