package openstack

import (
	"context"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/redact"
)

// List finds the clusters in the project of the named cloud, down to those of
// which only an image or an address is left.
func List(ctx context.Context, cloudName string, log *slog.Logger, secrets *redact.Set) ([]cloud.Summary, error) {
	s, err := openSession(ctx, cloudName, log, secrets)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }()
	return s.clusters(ctx)
}

func (s *Session) clusters(ctx context.Context) ([]cloud.Summary, error) {
	found := census{clusters: map[string]cloud.Summary{}}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		all, err := s.projectServers(ctx, nil)
		for _, v := range all {
			id := v.Metadata[ownerKey]
			found.add(cloud.Summary{InfraID: id, Created: v.Created, Machines: 1, BootstrapRunning: v.Name == id+"-bootstrap"})
		}
		return err
	})
	group.Go(func() error {
		all, err := s.projectImages(ctx, url.Values{})
		for _, image := range all {
			found.addTagged(image.Tags, image.CreatedAt)
		}
		return err
	})
	group.Go(func() error {
		all, err := s.projectVolumes(ctx)
		for _, v := range all {
			found.add(cloud.Summary{InfraID: volumeOwner(v.Metadata), Created: v.CreatedAt})
		}
		return err
	})
	for _, in := range []collection{networks(), routers(), securityGroups(), floatingIPs(), ports()} {
		group.Go(func() error {
			all, err := s.inProject(ctx, in, url.Values{"fields": {"project_id", "description", "tags", "created_at"}})
			for _, o := range all {
				found.addTagged(append(o.Tags, o.Description), o.created())
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(found.clusters), func(a, b cloud.Summary) int { return strings.Compare(a.InfraID, b.InfraID) }), nil
}

// census adds up what is seen of each cluster.
type census struct {
	mu       sync.Mutex
	clusters map[string]cloud.Summary
}

func (c *census) addTagged(tags []string, created time.Time) {
	for _, tag := range tags {
		if id, ok := strings.CutPrefix(tag, ownerKey+"="); ok {
			c.add(cloud.Summary{InfraID: id, Created: created})
		}
	}
}

func (c *census) add(seen cloud.Summary) {
	if cluster.ValidateInfraID(seen.InfraID) != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sum := c.clusters[seen.InfraID]
	sum.InfraID = seen.InfraID
	sum.Machines += seen.Machines
	sum.BootstrapRunning = sum.BootstrapRunning || seen.BootstrapRunning
	if sum.Created.IsZero() || (!seen.Created.IsZero() && seen.Created.Before(sum.Created)) {
		sum.Created = seen.Created
	}
	c.clusters[seen.InfraID] = sum
}
