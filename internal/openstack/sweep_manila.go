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

func (c *Cloud) ownsShare(s stored) bool {
	return s.ProjectID == c.project.ID && s.Metadata[manilaDriverKey] == c.infraID
}

// listManila pages by offset, because Manila may cut a listing short without a
// link to the rest. A release that gives all at once may ignore the offset.
func (s *Session) listManila(ctx context.Context, kind string, query url.Values) ([]stored, error) {
	var all []stored
	for offset := 0; ; {
		query.Set("offset", strconv.Itoa(offset))
		page, err := list[stored](ctx, s.share, kind+"/detail", kind, query)
		if err != nil {
			return nil, err
		}
		known := len(all)
		if all = lo.UniqBy(append(all, page...), storedID); len(all) == known {
			return all, nil
		}
		offset += len(page)
	}
}

// listShares lists snapshots only in full, and only if some cluster has a share.
func (h *observation) listShares(ctx context.Context) (err error) {
	h.shares, err = h.listManila(ctx, "shares", h.quickly(h.withMetadata(manilaDriverKey))[0])
	if h.scope == sweep.Quick || !slices.ContainsFunc(h.shares, func(s stored) bool { return s.Metadata[manilaDriverKey] != "" }) {
		return err
	}
	h.shareSnapshots, err = h.listManila(ctx, "snapshots", url.Values{})
	return h.noteDenial(kindShareSnapshot, err)
}

// isSharePort reports whether a port may be that of the server behind one of
// the cluster's shares. Manila tells only administrators which share has which.
func (h *observation) isSharePort(port object) bool {
	return port.DeviceOwner == "manila:share" && slices.ContainsFunc(h.shares, func(s stored) bool { return h.ownsShare(s) && s.NetworkID != "" })
}

func (h *observation) shareItems() (items []sweep.Item) {
	var network []sweep.Key
	for _, port := range filter(h.networkPorts, h.isSharePort) {
		network = append(network, sweep.Key{Kind: KindNetwork, ID: port.NetworkID})
		for _, ip := range port.FixedIPs {
			network = append(network, sweep.Key{Kind: KindSubnet, ID: ip.SubnetID})
		}
	}
	for _, s := range h.shares {
		needs := keyOf(kindShareSnapshot, s.SnapshotID)
		if !h.ownsShare(s) {
			if needs != nil {
				items = append(items, dependant(kindShare, s.ID, s.Name, needs...))
			}
			continue
		}
		if s.NetworkID != "" {
			needs = append(needs, network...)
		}
		item := h.storedItem(kindShare, s, h.metadataEvidence(s.Metadata, manilaDriverKey), h.otherCluster(s.Metadata), needs...)
		item.ByCluster = true
		items = append(items, item)
		shared := lo.Ternary(item.Data.Always, "its share is not this cluster's alone", "")
		for _, taken := range filter(h.shareSnapshots, func(taken stored) bool { return taken.ShareID == s.ID }) {
			if taken.Description == manilaSnapshotDescription {
				items = append(items, h.storedItem(kindShareSnapshot, taken, "the storage driver's snapshot of share "+s.ID, shared, item.Key()))
			} else {
				items = append(items, dependant(kindShareSnapshot, taken.ID, taken.Name, item.Key()))
			}
		}
	}
	return items
}
