package openstack

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"provisioner/internal/sweep"
)

type (
	volume   = volumes.Volume
	snapshot = snapshots.Snapshot
)

const cinderDriverKey = "cinder.csi.openstack.org/cluster"

// inTreeNames is what follows the infra ID in the names of the old in-tree
// driver's volumes, which have no mark.
var inTreeNames = regexp.MustCompile(`^-dynamic-pvc-[0-9a-f-]{36}$`)

func (s *Session) projectVolumes(ctx context.Context) ([]volume, error) {
	if s.volume == nil {
		return nil, nil
	}
	return list[volume](ctx, s.volume, "volumes/detail", "volumes", nil)
}

func (s *Session) projectSnapshots(ctx context.Context) ([]snapshot, error) {
	if s.volume == nil {
		return nil, nil
	}
	return list[snapshot](ctx, s.volume, "snapshots/detail", "snapshots", nil)
}

// ownEvidence is what the volume itself shows.
func (c *Cloud) ownEvidence(h *holdings, v volume) string {
	if v.Metadata[ownerKey]+v.Metadata[cinderDriverKey] != "" {
		return c.metadataEvidence(v.Metadata, ownerKey, cinderDriverKey)
	}
	rest, prefixed := strings.CutPrefix(v.Name, c.infraID)
	if prefixed && (diskNames.MatchString(rest) || inTreeNames.MatchString(rest) || c.isExtraDisk(v)) && c.otherUser(h, v) == "" {
		return "its exact name"
	}
	return ""
}

// otherUser returns a reason to keep a volume that someone else has attached, or nothing.
func (c *Cloud) otherUser(h *holdings, v volume) string {
	for _, attachment := range v.Attachments {
		switch {
		case attachment.ServerID == "":
			return "it is attached to a host outside Nova"
		case c.isForeignServer(h, attachment.ServerID):
			return "server " + h.server(attachment.ServerID).Name + ", which is not the cluster's, uses it"
		}
	}
	return ""
}

func (c *Cloud) volumeItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, v := range h.projectVolumes {
		// Some stores cannot delete a snapshot or image that a volume is cloned from.
		origins := keyOf(kindSnapshot, v.SnapshotID)
		if id := v.VolumeImageMetadata["image_id"]; h.mayBeCloned(id) {
			origins = append(origins, keyOf(KindImage, id)...)
		}
		evidence := c.ownEvidence(h, v)
		taker := first(h.projectServers, func(s server) bool { return c.ownsServer(s) && s.takes(v.ID) })
		if taker != nil {
			evidence = cmp.Or(evidence, "deleted with server "+taker.Name)
		}
		if evidence == "" {
			if origins != nil {
				items = append(items, dependant(KindVolume, v.ID, v.Name, origins...))
			}
			continue
		}
		item := sweep.Item{
			Resource: c.resource(KindVolume, v.ID, v.Name, evidence),
			After:    every(KindServer),
			Before:   origins,
			Remove:   func(ctx context.Context) error { return removeStored(ctx, c.volume, "volume", v.ID) },
		}
		shared := cmp.Or(c.otherUser(h, v), c.otherCluster(v.Metadata))
		item.Data = c.volumeData(c.volume, "volume", v.ID, v.Size, v.Metadata, shared)
		item.Data.Disposable = shared == "" && (taker != nil || c.isMachineDisk(v))
		item.Bootstrap = item.Bootstrap && item.Data.Disposable
		items = append(items, item)
	}
	return append(items, c.snapshotItems(h, items)...)
}

func (c *Cloud) snapshotItems(h *holdings, volumeItems []sweep.Item) []sweep.Item {
	var items []sweep.Item
	for _, s := range h.projectSnapshots {
		source := keyOf(KindVolume, s.VolumeID)
		evidence := c.metadataEvidence(s.Metadata, ownerKey, cinderDriverKey)
		if evidence == "" {
			if slices.ContainsFunc(volumeItems, func(v sweep.Item) bool { return v.ID == s.VolumeID }) {
				items = append(items, dependant(kindSnapshot, s.ID, s.Name, source...))
			}
			continue
		}
		shared := c.otherCluster(s.Metadata)
		items = append(items, sweep.Item{
			Resource: c.resource(kindSnapshot, s.ID, s.Name, evidence),
			Before:   source,
			Data: &sweep.Data{
				Reason: cmp.Or(shared, snapshotReason), Always: shared != "", Size: gibibytes(s.Size), Command: c.command("volume", "snapshot", "delete", s.ID),
			},
			Remove: func(ctx context.Context) error { return removeStored(ctx, c.volume, "snapshot", s.ID) },
		})
	}
	return items
}
