package openstack

import (
	"context"
	"net/url"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"provisioner/internal/sweep"
)

// What the cluster's storage driver writes on shares and on their snapshots.
const (
	manilaDriverKey           = "manila.csi.openstack.org/cluster"
	manilaSnapshotDescription = "snapshotted-by=manila.csi.openstack.org"
)

// share is a Manila share, or a snapshot of one.
type share struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Metadata    map[string]string `json:"metadata"`
	ShareID     string            `json:"share_id"`
	// SnapshotID is what a share was made from.
	SnapshotID string `json:"snapshot_id"`
	NetworkID  string `json:"share_network_id"`
	SizeGiB    int    `json:"size"`
	// ProjectID tells the project's own shares from others' public ones.
	ProjectID string `json:"project_id"`
}

func (c *Cloud) ownsShare(s share) bool {
	return s.ProjectID == c.project.ID && s.Metadata[manilaDriverKey] == c.infraID
}

// listManila pages by offset, because Manila may cut a listing short without a
// link to the rest. A release that gives all at once may ignore the offset.
func (s *Session) listManila(ctx context.Context, kind string, query url.Values) ([]share, error) {
	var all []share
	for offset := 0; ; {
		query.Set("offset", strconv.Itoa(offset))
		page, err := list[share](ctx, s.share, kind+"/detail", kind, query)
		if err != nil {
			return nil, err
		}
		known := len(all)
		if all = lo.UniqBy(append(all, page...), func(entry share) string { return entry.ID }); len(all) == known {
			return all, nil
		}
		offset += len(page)
	}
}

// listShares lists snapshots only in full, and only if some cluster has a share.
func (h *observation) listShares(ctx context.Context) (err error) {
	if h.share == nil {
		return nil
	}
	h.shares, err = h.listManila(ctx, "shares", h.quickly(h.withMetadata(manilaDriverKey))[0])
	if h.scope == sweep.Quick || !slices.ContainsFunc(h.shares, func(s share) bool { return s.Metadata[manilaDriverKey] != "" }) {
		return err
	}
	h.shareSnapshots, err = h.listManila(ctx, "snapshots", url.Values{})
	return h.noteDenial(kindShareSnapshot, err)
}

// isSharePort reports whether a port may be that of the server behind one of
// the cluster's shares. Manila tells only administrators which share has which.
func (h *observation) isSharePort(port object) bool {
	return port.DeviceOwner == "manila:share" && slices.ContainsFunc(h.shares, func(s share) bool { return h.ownsShare(s) && s.NetworkID != "" })
}

func (h *observation) shareItems() []sweep.Item {
	var network []sweep.Key
	for _, port := range filter(h.networkPorts, func(port object) bool { return h.isSharePort(port) }) {
		network = append(network, sweep.Key{Kind: KindNetwork, ID: port.NetworkID})
		for _, ip := range port.FixedIPs {
			network = append(network, sweep.Key{Kind: KindSubnet, ID: ip.SubnetID})
		}
	}
	var items []sweep.Item
	for _, s := range h.shares {
		origin := keyOf(kindShareSnapshot, s.SnapshotID)
		if !h.ownsShare(s) {
			if origin != nil {
				items = append(items, dependant(kindShare, s.ID, s.Name, origin...))
			}
			continue
		}
		item := sweep.Item{
			Resource: h.resource(kindShare, s.ID, s.Name, h.metadataEvidence(s.Metadata, manilaDriverKey)),
			Before:   origin,
			Data:     h.volumeData(h.share, "share", s.ID, s.SizeGiB, s.Metadata, h.otherCluster(s.Metadata)),
			Remove:   func(ctx context.Context) error { return removeStored(ctx, h.share, "share", s.ID) },
		}
		item.ByCluster = true
		if s.NetworkID != "" {
			item.Before = append(item.Before, network...)
		}
		items = append(items, item)
		for _, taken := range filter(h.shareSnapshots, func(taken share) bool { return taken.ShareID == s.ID }) {
			items = append(items, h.shareSnapshotItem(taken, item))
		}
	}
	return items
}

func (c *Cloud) shareSnapshotItem(s share, of sweep.Item) sweep.Item {
	if s.Description != manilaSnapshotDescription {
		return dependant(kindShareSnapshot, s.ID, s.Name, of.Key())
	}
	data := &sweep.Data{Reason: snapshotReason, Size: gibibytes(s.SizeGiB), Command: c.command("share", "snapshot", "delete", s.ID)}
	if of.Data.Always {
		data.Reason, data.Always = "its share is not this cluster's alone", true
	}
	return sweep.Item{
		Resource: c.resource(kindShareSnapshot, s.ID, s.Name, "the storage driver's snapshot of share "+of.ID),
		Before:   []sweep.Key{of.Key()},
		Data:     data,
		Remove:   func(ctx context.Context) error { return removeStored(ctx, c.share, "snapshot", s.ID) },
	}
}
