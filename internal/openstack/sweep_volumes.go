package openstack

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"provisioner/internal/sweep"
)

type (
	volume   = volumes.Volume
	snapshot = snapshots.Snapshot
)

const cinderDriverKey = "cinder.csi.openstack.org/cluster"

// volumeNames is what follows the infra ID in the names that openshift-install,
// the machine API and the old in-tree driver give their unmarked volumes. No
// volume of a cluster that is named after this one fits.
var volumeNames = regexp.MustCompile(
	`^-((bootstrap|master-\d+|master-[a-z0-9]{5}-\d+|worker-(\d+-)?[a-z0-9]{5})(-root)?|dynamic-pvc-[0-9a-f-]{36})$`)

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

// volumeOwner returns the infra ID in a volume's or snapshot's metadata.
func volumeOwner(metadata map[string]string) string {
	return cmp.Or(metadata[ownerKey], metadata[cinderDriverKey])
}

func (c *Cloud) metadataEvidence(metadata map[string]string, keys ...string) string {
	for _, key := range keys {
		if metadata[key] == c.infraID {
			return "metadata " + key + "=" + c.infraID
		}
	}
	return ""
}

func (c *Cloud) volumeEvidence(h *holdings, v volume) string {
	evidence := c.ownEvidence(h, v)
	if holder := first(h.projectServers, func(s server) bool { return c.ownsServer(s) && s.takes(v.ID) }); holder != nil {
		return cmp.Or(evidence, "deleted with server "+holder.Name)
	}
	return evidence
}

func (c *Cloud) markVolume(ctx context.Context, id string) error {
	body := fields{"metadata": fields{ownerKey: c.infraID}}
	return ignoreNotFound(request(ctx, c.volume, http.MethodPost, c.volume.ServiceURL("volumes", id, "metadata"), body, nil))
}

// ownEvidence is what the volume itself shows.
func (c *Cloud) ownEvidence(h *holdings, v volume) string {
	if volumeOwner(v.Metadata) != "" {
		return c.metadataEvidence(v.Metadata, ownerKey, cinderDriverKey)
	}
	if rest, ok := strings.CutPrefix(v.Name, c.infraID); ok && volumeNames.MatchString(rest) && c.foreignHolder(h, v) == nil {
		return "its exact name"
	}
	return ""
}

// foreignHolder returns someone else's server that has the volume, or nil.
func (c *Cloud) foreignHolder(h *holdings, v volume) *server {
	for _, attachment := range v.Attachments {
		if c.isForeignServer(h, attachment.ServerID) {
			return h.server(attachment.ServerID)
		}
	}
	return nil
}

func (c *Cloud) volumeItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	owned := map[string]bool{}
	for _, v := range h.projectVolumes {
		evidence := c.volumeEvidence(h, v)
		if evidence == "" {
			continue
		}
		owned[v.ID] = true
		item := sweep.Item{
			Resource: c.resource(KindVolume, v.ID, v.Name, evidence),
			After:    every(KindServer),
			Remove:   func(ctx context.Context) error { return removeStored(ctx, c.volume, "volume", v.ID) },
		}
		if holder := c.foreignHolder(h, v); holder != nil {
			item.Remove, item.Obstacle = nil, "it is attached to server "+holder.Name+", which is not the cluster's; detach it"
		}
		items = append(items, item)
	}
	for _, s := range h.projectSnapshots {
		holds := sweep.Key{Kind: KindVolume, ID: s.VolumeID}
		if evidence := c.metadataEvidence(s.Metadata, ownerKey, cinderDriverKey); evidence != "" {
			item := sweep.Item{
				Resource: c.resource(kindSnapshot, s.ID, s.Name, evidence),
				Before:   []sweep.Key{holds},
				Remove:   func(ctx context.Context) error { return removeStored(ctx, c.volume, "snapshot", s.ID) },
			}
			// Some stores keep a snapshot while a volume is cloned from it.
			for _, clone := range filter(h.projectVolumes, func(v volume) bool { return v.SnapshotID == s.ID }) {
				item.After = append(item.After, sweep.Key{Kind: KindVolume, ID: clone.ID})
			}
			items = append(items, item)
		} else if owned[s.VolumeID] {
			items = append(items, obstacle(kindSnapshot, s.ID, s.Name, "someone else took it of the cluster's volume; delete it", holds))
		}
	}
	return items
}

// removeStored deletes a volume, share or snapshot. Cinder and Manila refuse
// one that is busy with the status that they give a malformed request.
func removeStored(ctx context.Context, client *gophercloud.ServiceClient, kind, id string) error {
	var reply map[string]struct{ Status string }
	if err := request(ctx, client, http.MethodGet, client.ServiceURL(kind+"s", id), nil, &reply); err != nil {
		return ignoreNotFound(err)
	}
	status := reply[kind].Status
	if status == "error_deleting" {
		return failuref("the cloud failed to delete it; ask the operator")
	}
	if !slices.Contains([]string{"available", "inactive"}, status) && !strings.Contains(status, "error") {
		return sweep.Pending("still " + status)
	}
	err := remove(ctx, client, kind+"s", id)
	if gophercloud.ResponseCodeIs(err, http.StatusBadRequest) {
		// Nova deletes a root volume too, and may have come first.
		again := request(ctx, client, http.MethodGet, client.ServiceURL(kind+"s", id), nil, &reply)
		if again != nil || reply[kind].Status != status {
			err = nil
		}
	}
	return cmp.Or(err, sweep.Pending("still deleting"))
}
