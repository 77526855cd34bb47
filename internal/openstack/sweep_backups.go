package openstack

import (
	"context"
	"net/http"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/backups"

	"provisioner/internal/sweep"
)

// Cinder shows a backup's metadata from this microversion (Pike) on.
const backupMicroversion = "3.43"

type backup struct{ backups.Backup }

func (b backup) metadata() map[string]string {
	if b.Metadata == nil {
		return nil
	}
	return *b.Metadata
}

func (s *Session) listBackups(ctx context.Context, h *holdings) (err error) {
	if s.volume == nil {
		return nil
	}
	client := *s.volume
	client.Microversion = backupMicroversion
	h.projectBackups, err = list[backup](ctx, &client, "backups/detail", "backups", nil)
	if gophercloud.ResponseCodeIs(err, http.StatusNotAcceptable) {
		return nil // an older Cinder, whose backups have no metadata
	}
	return h.noteDenial(kindBackup, ignoreNotFound(err))
}

func (c *Cloud) backupItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, b := range h.projectBackups {
		if evidence := c.metadataEvidence(b.metadata(), ownerKey, cinderDriverKey); evidence != "" {
			items = append(items, sweep.Item{
				Resource: c.resource(kindBackup, b.ID, b.Name, evidence),
				Data: &sweep.Data{
					Reason: "Cinder's backup service manages it", Always: true, Size: gibibytes(b.Size), Command: c.command("volume", "backup", "delete", b.ID),
				},
			})
		}
	}
	return items
}
