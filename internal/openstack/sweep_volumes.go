package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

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

// listSnapshots is quick by asking only about volumes that a teardown has left. One
// that stays for a snapshot would otherwise count as yet to go. It runs after listVolumes.
func (h *observation) listSnapshots(ctx context.Context) (err error) {
	left := filter(h.volumes, func(v volume) bool {
		return len(v.Attachments) == 0 && (h.inBootstrapSet(v.Name) || h.isMachineDisk(v) || wasToGo(v))
	})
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
		origins := keysOf(kindSnapshot, v.SnapshotID)
		if id := v.VolumeImageMetadata["image_id"]; h.mayBeCloned(id) {
			origins = append(origins, keysOf(KindImage, id)...)
		}
		evidence := h.ownEvidence(v)
		deleter := h.deletedWith(v)
		if deleter != nil {
			evidence = cmp.Or(evidence, "deleted with server "+deleter.Name)
		}
		if evidence == "" {
			if len(origins) > 0 {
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
		source := keysOf(KindVolume, s.VolumeID)
		if evidence := h.metadataEvidence(s.Metadata, ownerKey, cinderDriverKey); evidence != "" {
			items = append(items, h.storedItem(kindSnapshot, s, evidence, h.otherCluster(s.Metadata), source...))
		} else if slices.ContainsFunc(volumeItems, func(v sweep.Item) bool { return v.ID == s.VolumeID }) {
			items = append(items, dependant(kindSnapshot, s.ID, s.Name, source...))
		}
	}
	return items
}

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

const (
	// diskKey is the metadata by which a volume is still known as a machine's
	// disk once the server is gone. Its value is the volume's ID, so that a copy
	// says nothing.
	diskKey = markPrefix + "machine-disk"
	// 2.85 (Ussuri) can change whether a volume is deleted with its server.
	attachmentMicroversion = "2.85"
	// Cinder shows a backup's metadata from this microversion (Pike) on.
	backupMicroversion = "3.43"

	machineNames = `^-(bootstrap|master-\d+|master-[a-z0-9]{5}-\d+|worker-(\d+-)?[a-z0-9]{5})`
)

// These match what follows the infra ID in the names that openshift-install and
// the cluster give. No name in a cluster that is named after this one fits.
var (
	serverNames = regexp.MustCompile(machineNames + `$`)
	diskNames   = regexp.MustCompile(machineNames + `(-root)?$`)
	// machineAPINames starts the names of the servers that no backend makes, and of their parts.
	machineAPINames = regexp.MustCompile(`^-(master-[a-z0-9]{5}-\d+|worker-(\d+-)?[a-z0-9]{5})(-|$)`)
	// inTreeNames are those of the old in-tree driver's volumes, which have no mark.
	inTreeNames = regexp.MustCompile(`^-dynamic-pvc-[0-9a-f-]{36}$`)
)

// isCopy reports whether a volume was cloned or restored, which may copy its
// name, description and metadata.
func isCopy(v volume) bool {
	return v.SnapshotID != "" || v.SourceVolID != "" || v.Metadata["src_backup_id"] != "" || v.VolumeImageMetadata["instance_uuid"] != ""
}

// isOwnRoot reports whether a backend may take a volume for one that it made.
func (c *Cloud) isOwnRoot(v volume) bool {
	// An image of the user's may itself be a server's snapshot.
	v.VolumeImageMetadata = nil
	return v.Metadata[ownerKey] == c.infraID && v.Metadata[cinderDriverKey] == "" && !isCopy(v)
}

// isMachineDisk goes by what a volume of the cluster's itself shows, so that the
// answer is the same before its server exists and after it has gone.
func (c *Cloud) isMachineDisk(v volume) bool {
	switch {
	case v.Metadata[diskKey] == v.ID:
		return true
	case isCopy(v), v.Metadata[cinderDriverKey] != "":
		return false
	case c.isExtraDisk(v):
		return true
	// Cinder names a volume's image only once it has copied that.
	case v.VolumeImageMetadata["image_id"] == "" && !slices.Contains([]string{"creating", "downloading", "error", "deleting"}, v.Status):
		return false
	case v.Description == c.tag():
		return true
	}
	return c.isNamed(v.Name, diskNames) &&
		(v.Description == "Root volume for "+strings.TrimSuffix(v.Name, "-root") || v.Description == "Created By OpenShift Installer")
}

// isExtraDisk knows a further disk that the Machine API made for a server.
func (c *Cloud) isExtraDisk(v volume) bool {
	rest, described := strings.CutPrefix(v.Description, "Additional block device for "+c.infraID)
	return described && serverNames.MatchString(rest) && strings.HasPrefix(v.Name, c.infraID+rest+"-")
}

// diskPreparations are what precedes a server's deletion, for each volume that
// Nova would delete with it.
func (h *observation) diskPreparations(s server) (steps []parallel.Step) {
	for _, v := range filter(h.volumes, func(v volume) bool { return s.takes(v.ID) }) {
		switch {
		case h.otherUser(v)+h.otherCluster(v.Metadata) != "":
			steps = append(steps, func(ctx context.Context) error {
				body := fields{"volumeAttachment": fields{"volumeId": v.ID, "delete_on_termination": false}}
				err := request(ctx, atVersion(h.compute, attachmentMicroversion), http.MethodPut, body, nil,
					"servers", s.ID, "os-volume_attachments", v.ID)
				return wrap(ignoreNotFound(err), "volume "+v.ID+" is not the cluster's alone, and Nova would delete it with the server")
			})
		case h.ownEvidence(v) == "" || !h.isMachineDisk(v):
			// Nova only logs a failure to delete it, and the proof goes with the server.
			steps = append(steps, func(ctx context.Context) error {
				return addMetadata(ctx, h.volume, "volume", v.ID, fields{ownerKey: h.infraID, diskKey: v.ID})
			})
		}
	}
	return steps
}
