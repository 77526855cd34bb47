package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

const cinderDriverKey = "cinder.csi.openstack.org/cluster"

// inTreeNames is what follows the infra ID in the names of the old in-tree
// driver's volumes, which have no mark.
var inTreeNames = regexp.MustCompile(`^-dynamic-pvc-[0-9a-f-]{36}$`)

// withMetadata is a filter of Cinder's or Manila's, which read it as a Python literal.
func (c *Cloud) withMetadata(key string) url.Values {
	return url.Values{"metadata": {fmt.Sprintf("{%q: %q}", key, c.infraID)}}
}

func (h *observation) listVolumes(ctx context.Context) (err error) {
	queries := h.quickly(h.withMetadata(ownerKey), h.withMetadata(cinderDriverKey))
	h.volumes, err = listAny(ctx, h.volume, "volumes/detail", "volumes", queries, storedID)
	return err
}

// addAttachedVolumes finds the servers' disks that have no mark, such as the workers'.
func (h *observation) addAttachedVolumes(ctx context.Context) error {
	if h.scope == sweep.Full || h.volume == nil || h.isDenied(KindVolume) {
		return nil
	}
	attached := lo.Union(mapped(filter(h.servers, h.ownsServer), server.volumeIDs)...)
	found, err := collect(ctx, lo.Without(attached, mapped(h.volumes, storedID)...), func(ctx context.Context, id string) ([]volume, error) {
		v, err := get[volume](ctx, h.volume, "volume", "volumes", id)
		if err != nil {
			return nil, ignoreNotFound(fmt.Errorf("look for volume %s: %w", id, err))
		}
		return []volume{v}, nil
	})
	h.volumes = append(h.volumes, found...)
	return err
}

// listSnapshots is quick by asking only about the bootstrap machine's disk. One that
// stays for a snapshot would otherwise count as a bootstrap set that is yet to go.
func (h *observation) listSnapshots(ctx context.Context) (err error) {
	left := filter(h.volumes, func(v volume) bool { return h.inBootstrapSet(v.Name) && len(v.Attachments) == 0 })
	queries := h.quickly(mapped(left, func(v volume) url.Values { return url.Values{"volume_id": {v.ID}} })...)
	h.snapshots, err = listAny(ctx, h.volume, "snapshots/detail", "snapshots", queries, storedID)
	return err
}

// deletedWith returns the cluster's server with which Nova deletes the volume, or nil.
func (h *observation) deletedWith(v volume) *server {
	return first(h.servers, func(s server) bool { return h.ownsServer(s) && s.takes(v.ID) })
}

// ownEvidence is what the volume itself shows.
func (h *observation) ownEvidence(v volume) string {
	if v.Metadata[ownerKey]+v.Metadata[cinderDriverKey] != "" {
		return h.metadataEvidence(v.Metadata, ownerKey, cinderDriverKey)
	}
	if (h.isNamed(v.Name, diskNames) || h.isNamed(v.Name, inTreeNames) || h.isExtraDisk(v)) && h.otherUser(v) == "" {
		return "its exact name"
	}
	return ""
}

// otherUser returns a reason to keep a volume that someone else has attached, or nothing.
func (h *observation) otherUser(v volume) string {
	for _, attachment := range v.Attachments {
		switch {
		case attachment.ServerID == "":
			return "it is attached to a host outside Nova"
		case h.isForeignServer(attachment.ServerID):
			return "server " + h.server(attachment.ServerID).Name + ", which is not the cluster's, uses it"
		}
	}
	return ""
}

func (h *observation) volumeItems() (items []sweep.Item) {
	for _, v := range h.volumes {
		// Some stores cannot delete a snapshot or image that a volume is cloned from.
		origins := keyOf(kindSnapshot, v.SnapshotID)
		if id := v.VolumeImageMetadata["image_id"]; h.mayBeCloned(id) {
			origins = append(origins, keyOf(KindImage, id)...)
		}
		evidence := h.ownEvidence(v)
		deleter := h.deletedWith(v)
		if deleter != nil {
			evidence = cmp.Or(evidence, "deleted with server "+deleter.Name)
		}
		if evidence == "" {
			if origins != nil {
				items = append(items, dependant(KindVolume, v.ID, v.Name, origins...))
			}
			continue
		}
		item := h.storedItem(KindVolume, v, evidence, cmp.Or(h.otherUser(v), h.otherCluster(v.Metadata)), origins...)
		item.After = every(KindServer)
		item.Data.Disposable = !item.Data.Always && (deleter != nil || h.isMachineDisk(v))
		item.Bootstrap = item.Bootstrap && item.Data.Disposable
		item.ByCluster = item.ByCluster || v.Metadata[cinderDriverKey] != "" || deleter != nil && h.isMadeByCluster(deleter.ID)
		items = append(items, item)
	}
	return append(items, h.snapshotItems(items)...)
}

func (h *observation) snapshotItems(volumeItems []sweep.Item) (items []sweep.Item) {
	for _, s := range h.snapshots {
		source := keyOf(KindVolume, s.VolumeID)
		if evidence := h.metadataEvidence(s.Metadata, ownerKey, cinderDriverKey); evidence != "" {
			items = append(items, h.storedItem(kindSnapshot, s, evidence, h.otherCluster(s.Metadata), source...))
		} else if slices.ContainsFunc(volumeItems, func(v sweep.Item) bool { return v.ID == s.VolumeID }) {
			items = append(items, dependant(kindSnapshot, s.ID, s.Name, source...))
		}
	}
	return items
}

// Cinder shows a backup's metadata from this microversion (Pike) on.
const backupMicroversion = "3.43"

// listBackups lists none in the quick scope: Cinder cannot filter them by metadata.
func (h *observation) listBackups(ctx context.Context) (err error) {
	if h.volume == nil || h.scope == sweep.Quick {
		return nil
	}
	h.backups, err = list[stored](ctx, atVersion(h.volume, backupMicroversion), "backups/detail", "backups", nil)
	if gophercloud.ResponseCodeIs(err, http.StatusNotAcceptable) {
		return nil // an older Cinder, whose backups have no metadata
	}
	return ignoreNotFound(err)
}

func (h *observation) backupItems() []sweep.Item {
	return lo.FilterMap(h.backups, func(b stored, _ int) (sweep.Item, bool) {
		evidence := h.metadataEvidence(b.Metadata, ownerKey, cinderDriverKey)
		return h.storedItem(kindBackup, b, evidence, "Cinder's backup service manages it"), evidence != ""
	})
}
