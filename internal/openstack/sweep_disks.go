package openstack

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"provisioner/internal/parallel"
)

const (
	// diskKey is the metadata by which a volume is still known as a machine's
	// disk once the server is gone. Its value is the volume's ID, so that a copy
	// says nothing.
	diskKey = markPrefix + "machine-disk"
	// 2.85 (Ussuri) can change whether a volume is deleted with its server.
	attachmentMicroversion = "2.85"

	machineNames = `^-(bootstrap|master-\d+|master-[a-z0-9]{5}-\d+|worker-(\d+-)?[a-z0-9]{5})`
)

// These match what follows the infra ID in the names that openshift-install and
// the Machine API give. No name in a cluster that is named after this one fits.
var (
	serverNames = regexp.MustCompile(machineNames + `$`)
	diskNames   = regexp.MustCompile(machineNames + `(-root)?$`)
	// machineAPINames starts the names of the servers that no backend makes, and of their parts.
	machineAPINames = regexp.MustCompile(`^-(master-[a-z0-9]{5}-\d+|worker-(\d+-)?[a-z0-9]{5})(-|$)`)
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
			steps = append(steps, func(ctx context.Context) error { return h.keepVolume(ctx, s.ID, v.ID) })
		case h.ownEvidence(v) == "" || !h.isMachineDisk(v):
			// Nova only logs a failure to delete it, and the proof goes with the server.
			steps = append(steps, func(ctx context.Context) error {
				return addMetadata(ctx, h.volume, "volume", v.ID, fields{ownerKey: h.infraID, diskKey: v.ID})
			})
		}
	}
	return steps
}

// keepVolume tells Nova to leave a volume when the server goes.
func (s *Session) keepVolume(ctx context.Context, serverID, volumeID string) error {
	body := fields{"volumeAttachment": fields{"volumeId": volumeID, "delete_on_termination": false}}
	err := request(ctx, atVersion(s.compute, attachmentMicroversion), http.MethodPut, body, nil,
		"servers", serverID, "os-volume_attachments", volumeID)
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("volume %s is not the cluster's alone, and Nova would delete it with the server: %w", volumeID, err)
	}
	return nil
}
