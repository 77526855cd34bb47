package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// stored is what we read of a volume or a share, or of a snapshot or backup of one.
type stored struct {
	ID, Name, Description, Status string
	Metadata                      map[string]string
	SizeGiB                       int    `json:"size"`
	CreatedAt                     string `json:"created_at"`
	// SnapshotID is what a volume or share was made from.
	SnapshotID string `json:"snapshot_id"`

	SourceVolID         string            `json:"source_volid"` // volume
	VolumeImageMetadata map[string]string `json:"volume_image_metadata"`
	Attachments         []volumes.Attachment
	VolumeID            string `json:"volume_id"` // snapshot
	ShareID             string `json:"share_id"`
	NetworkID           string `json:"share_network_id"` // share
	// ProjectID tells the project's own shares from others' public ones.
	ProjectID string `json:"project_id"`
}

type volume = stored

func storedID(s stored) string { return s.ID }

func (c *Cloud) metadataEvidence(metadata map[string]string, keys ...string) string {
	for _, key := range keys {
		if metadata[key] == c.infraID {
			return "metadata " + key + "=" + c.infraID
		}
	}
	return ""
}

// otherCluster returns a reason to keep what another cluster has marked, or nothing.
func (c *Cloud) otherCluster(metadata map[string]string) string {
	for _, key := range []string{ownerKey, cinderDriverKey, manilaDriverKey} {
		if id := metadata[key]; id != "" && id != c.infraID {
			return "cluster " + id + " marks it too"
		}
	}
	return ""
}

// storedItem describes data in Cinder or Manila. It always stays if shared says why it is not the
// cluster's alone. Otherwise the reclaim policy decides about a volume or share.
func (c *Cloud) storedItem(kind string, s stored, evidence, shared string, before ...sweep.Key) sweep.Item {
	// A kind is spelled as OpenStack's own client spells it, such as "share snapshot".
	words := strings.Split(kind, "-")
	client, noun := lo.Ternary(words[0] == kindShare, c.share, c.volume), words[len(words)-1]
	item := c.item(kind, s.ID, s.Name, evidence, func(ctx context.Context) error { return removeStored(ctx, client, noun, s.ID) })
	item.Before, item.Data = before, &sweep.Data{
		Reason: shared, Always: shared != "", Size: fmt.Sprintf("%d GiB", s.SizeGiB), Command: c.command(append(words, "delete", s.ID)...),
	}
	switch kind {
	case kindBackup:
		item.Remove = nil
	case kindSnapshot, kindShareSnapshot:
		item.Data.Reason = cmp.Or(shared, "it is a snapshot, and may be a backup")
	default:
		item.Data.Answer = s.Metadata[sweep.AnswerTag]
		item.Data.Record = func(ctx context.Context, answer string) error {
			if answer == "" {
				return remove(ctx, client, kind+"s", s.ID, "metadata", sweep.AnswerTag)
			}
			return addMetadata(ctx, client, kind, s.ID, fields{sweep.AnswerTag: answer})
		}
	}
	return item
}

func addMetadata(ctx context.Context, client *gophercloud.ServiceClient, kind, id string, metadata fields) error {
	return ignoreNotFound(request(ctx, client, http.MethodPost, fields{"metadata": metadata}, nil, kind+"s", id, "metadata"))
}

func byteSize(n int64) string {
	const step = 1024
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; size >= step && len(units) > 1; units = units[1:] {
		size /= step
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}

// removeStored deletes a volume, share or snapshot. Cinder and Manila refuse
// one that is busy with the status that they give a malformed request.
func removeStored(ctx context.Context, client *gophercloud.ServiceClient, kind, id string) error {
	found, err := get[stored](ctx, client, kind, kind+"s", id)
	switch status := found.Status; {
	case err != nil:
		return ignoreNotFound(err)
	case status == "error_deleting":
		return failuref("the cloud failed to delete it; ask the operator")
	case status != "available" && status != "inactive" && !strings.Contains(status, "error"):
		return sweep.Pending("still " + status)
	}
	if err = remove(ctx, client, kind+"s", id); gophercloud.ResponseCodeIs(err, http.StatusBadRequest) {
		// Nova deletes a root volume too, and may have come first.
		if now, again := get[stored](ctx, client, kind, kind+"s", id); again != nil || now.Status != found.Status {
			err = nil
		}
	}
	return cmp.Or(err, sweep.Pending("still deleting"))
}
