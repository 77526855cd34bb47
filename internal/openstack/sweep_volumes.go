package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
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

// withMetadata is a filter of Cinder's or Manila's, which read it as a Python literal.
func (c *Cloud) withMetadata(key string) url.Values {
	return url.Values{"metadata": {fmt.Sprintf("{%q: %q}", key, c.infraID)}}
}

func (c *Cloud) listVolumes(ctx context.Context, h *observation) error {
	if c.volume == nil {
		return nil
	}
	queries := []url.Values{nil}
	if h.scope == sweep.Quick {
		queries = []url.Values{c.withMetadata(ownerKey), c.withMetadata(cinderDriverKey)}
	}
	found, err := collect(ctx, queries, func(ctx context.Context, query url.Values) ([]volume, error) {
		return list[volume](ctx, c.volume, "volumes/detail", "volumes", query)
	})
	h.volumes = distinctBy(found, func(v volume) string { return v.ID })
	return err
}

// addAttachedVolumes finds the servers' disks that have no mark, such as the workers'.
func (c *Cloud) addAttachedVolumes(ctx context.Context, h *observation) error {
	if h.scope == sweep.Full || c.volume == nil || h.isDenied(KindVolume) {
		return nil
	}
	var ids []string
	for _, s := range filter(h.servers, c.ownsServer) {
		for _, attached := range s.Volumes {
			if !slices.Contains(ids, attached.ID) && !slices.ContainsFunc(h.volumes, func(v volume) bool { return v.ID == attached.ID }) {
				ids = append(ids, attached.ID)
			}
		}
	}
	found, err := collect(ctx, ids, func(ctx context.Context, id string) ([]volume, error) {
		v, err := volumes.Get(ctx, c.volume, id).Extract()
		if err != nil {
			return nil, ignoreNotFound(fmt.Errorf("look for volume %s: %w", id, err))
		}
		return []volume{*v}, nil
	})
	h.volumes = append(h.volumes, found...)
	return err
}

// listSnapshots is quick by asking only about the bootstrap machine's disk. One that
// stays for a snapshot would otherwise count as a bootstrap set that is yet to go.
func (c *Cloud) listSnapshots(ctx context.Context, h *observation) error {
	if c.volume == nil {
		return nil
	}
	var queries []url.Values
	for _, v := range filter(h.volumes, func(v volume) bool { return c.inBootstrapSet(v.Name) && len(v.Attachments) == 0 }) {
		queries = append(queries, url.Values{"volume_id": {v.ID}})
	}
	if h.scope == sweep.Full {
		queries = []url.Values{nil}
	}
	found, err := collect(ctx, queries, func(ctx context.Context, query url.Values) ([]snapshot, error) {
		return list[snapshot](ctx, c.volume, "snapshots/detail", "snapshots", query)
	})
	h.snapshots = distinctBy(found, func(s snapshot) string { return s.ID })
	return err
}

// deletedWith returns the cluster's server with which Nova deletes the volume, or nil.
func (c *Cloud) deletedWith(h *observation, v volume) *server {
	return first(h.servers, func(s server) bool { return c.ownsServer(s) && s.takes(v.ID) })
}

// ownEvidence is what the volume itself shows.
func (c *Cloud) ownEvidence(h *observation, v volume) string {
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
func (c *Cloud) otherUser(h *observation, v volume) string {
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

func (c *Cloud) volumeItems(h *observation) []sweep.Item {
	var items []sweep.Item
	for _, v := range h.volumes {
		// Some stores cannot delete a snapshot or image that a volume is cloned from.
		origins := keyOf(kindSnapshot, v.SnapshotID)
		if id := v.VolumeImageMetadata["image_id"]; h.mayBeCloned(id) {
			origins = append(origins, keyOf(KindImage, id)...)
		}
		evidence := c.ownEvidence(h, v)
		taker := c.deletedWith(h, v)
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
		item.ByCluster = item.ByCluster || v.Metadata[cinderDriverKey] != "" || taker != nil && c.isMadeByCluster(h, taker.ID)
		items = append(items, item)
	}
	return append(items, c.snapshotItems(h, items)...)
}

func (c *Cloud) snapshotItems(h *observation, volumeItems []sweep.Item) []sweep.Item {
	var items []sweep.Item
	for _, s := range h.snapshots {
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
