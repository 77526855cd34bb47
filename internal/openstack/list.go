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
	// In full, these lookups list the whole project, and need no cluster.
	h := (&Cloud{Session: s}).newObservation(sweep.Full)
	marks := func(ctx context.Context, in collection) ([]object, error) {
		return s.inProject(ctx, in, url.Values{"fields": {"project_id", "description", "tags", "created_at"}})
	}
	allImages := func(ctx context.Context) ([]images.Image, error) { return s.projectImages(ctx, url.Values{}) }
	var marked [4][]object
	if err := h.look(ctx, []lookup{
		{KindServer, h.listServers}, {KindVolume, h.listVolumes}, {kindSnapshot, h.listSnapshots}, {kindBackup, h.listBackups},
		{KindFloatingIP, h.listFloatingIPs}, {kindContainer, h.listContainers}, {kindShare, h.listShares},
		{KindImage, parallel.Into(&h.images, allImages)},
		objects(&marked[0], marks, networks()), objects(&marked[1], marks, routers()),
		objects(&marked[2], marks, securityGroups()), objects(&marked[3], marks, ports()),
	}); err != nil {
		return nil, err
	}
	// A count of machines that nobody could see would be false.
	if err := h.denied[KindServer]; err != nil {
		return nil, err
	}
	for _, unseen := range h.unseen() {
		s.log.Warn("a cluster of which only a " + unseen.Kind + " is left may be missing: " + unseen.Reason)
	}

	found := summaries{}
	for _, o := range slices.Concat(append(marked[:], h.floatingIPs)...) {
		found.addTagged(append(o.Tags, o.Description), parseTime(o.CreatedAt))
	}
	hasNetwork := maps.Clone(found)
	projectImages := h.images
	found.addObserved(h)
	all := slices.SortedFunc(maps.Values(found), func(a, b cloud.Summary) int { return strings.Compare(a.InfraID, b.InfraID) })
	for i, sum := range all {
		if _, has := hasNetwork[sum.InfraID]; !has {
			h.infraID = sum.InfraID
			h.images = filter(projectImages, func(image images.Image) bool { return slices.Contains(image.Tags, h.tag()) })
			state := sweep.Policy{}.State(h.listing())
			all[i].DataOnly = h.requireCore() == nil && len(state.Resources) == 0 && len(state.Kept) > 0
		}
	}
	return all, nil
}

// summaries adds up what is seen of each cluster.
type summaries map[string]cloud.Summary

func (c summaries) addObserved(h *observation) {
	for _, v := range h.servers {
		id := v.Metadata[ownerKey]
		c.add(cloud.Summary{InfraID: id, Created: v.Created, Machines: 1, BootstrapRunning: v.Name == id+"-bootstrap"})
	}
	for _, image := range h.images {
		c.addTagged(image.Tags, image.CreatedAt)
	}
	for _, s := range slices.Concat(h.volumes, h.snapshots, h.backups) {
		c.add(cloud.Summary{InfraID: s.Metadata[ownerKey], Created: parseTime(s.CreatedAt)})
		c.add(cloud.Summary{InfraID: s.Metadata[cinderDriverKey], Created: parseTime(s.CreatedAt)})
	}
	for _, s := range filter(h.shares, func(s stored) bool { return s.ProjectID == h.project.ID }) {
		c.add(cloud.Summary{InfraID: s.Metadata[manilaDriverKey]})
	}
	for _, found := range h.containers {
		c.add(cloud.Summary{InfraID: found.owner})
	}
	for _, address := range h.floatingIPs {
		if address.PortID == "" && strings.HasPrefix(address.Description, serviceAddressDescription) {
			c.add(cloud.Summary{InfraID: namedCluster(address.Description), Created: parseTime(address.CreatedAt)})
		}
	}
}

func (c summaries) addTagged(tags []string, created time.Time) {
	for _, tag := range tags {
		if id, ok := strings.CutPrefix(tag, ownerKey+"="); ok {
			c.add(cloud.Summary{InfraID: id, Created: created})
		}
	}
}

func (c summaries) add(seen cloud.Summary) {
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
