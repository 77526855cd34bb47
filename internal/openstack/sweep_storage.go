package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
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
	return ignoreNotFound(request(ctx, client, http.MethodPost, fields{"metadata": metadata}, nil, kind+"s", id, "metadata"))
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
	type stored struct{ Status string }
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
		if now, again := get[stored](ctx, client, kind, kind+"s", id); again != nil || now != found {
			err = nil
		}
	}
	return cmp.Or(err, sweep.Pending("still deleting"))
}
