package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/sweep"
)

const snapshotReason = "it is a snapshot, and may be a backup"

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

// volumeData describes a volume or share. Its reclaim policy decides, unless
// there is a reason why it is not the cluster's alone.
func (s *Session) volumeData(client *gophercloud.ServiceClient, kind, id string, sizeGiB int, metadata map[string]string, shared string) *sweep.Data {
	return &sweep.Data{
		Reason: shared, Always: shared != "", Size: gibibytes(sizeGiB), Command: s.command(kind, "delete", id),
		Answer: metadata[sweep.AnswerTag],
		Record: func(ctx context.Context, answer string) error {
			if answer == "" {
				return remove(ctx, client, kind+"s", id, "metadata", sweep.AnswerTag)
			}
			return addMetadata(ctx, client, kind, id, fields{sweep.AnswerTag: answer})
		},
	}
}

func addMetadata(ctx context.Context, client *gophercloud.ServiceClient, kind, id string, metadata fields) error {
	return ignoreNotFound(request(ctx, client, http.MethodPost, client.ServiceURL(kind+"s", id, "metadata"), fields{"metadata": metadata}, nil))
}

// keyOf names one item, or none: a key without an ID would name all of the kind.
func keyOf(kind, id string) []sweep.Key {
	if id == "" {
		return nil
	}
	return []sweep.Key{{Kind: kind, ID: id}}
}

func gibibytes(n int) string { return fmt.Sprintf("%d GiB", n) }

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
