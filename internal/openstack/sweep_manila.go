package openstack

import (
	"context"
	"net/url"
	"slices"
	"strconv"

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
	// ProjectID tells the project's own shares from others' public ones.
	ProjectID string `json:"project_id"`
}

func (c *Cloud) ownsShare(s share) bool {
	return s.ProjectID == c.project.ID && s.Metadata[manilaDriverKey] == c.infraID
}

// listManila pages by offset, because Manila may cut a listing short without a
// link to the rest. A release that gives all at once may ignore the offset.
func (s *Session) listManila(ctx context.Context, kind string) ([]share, error) {
	var all []share
	seen := map[string]bool{}
	for offset := 0; ; {
		page, err := list[share](ctx, s.share, kind+"/detail", kind, url.Values{"offset": {strconv.Itoa(offset)}})
		if err != nil {
			return nil, err
		}
		fresh := filter(page, func(entry share) bool { return !seen[entry.ID] })
		if len(fresh) == 0 {
			return all, nil
		}
		for _, entry := range fresh {
			seen[entry.ID] = true
		}
		all, offset = append(all, fresh...), offset+len(page)
	}
}

func (c *Cloud) listShares(ctx context.Context, h *holdings) (err error) {
	if c.share == nil {
		return nil
	}
	if h.projectShares, err = c.listManila(ctx, "shares"); err != nil {
		return c.skipDenied("share", err)
	}
	if slices.ContainsFunc(h.projectShares, c.ownsShare) {
		h.projectShareSnapshots, err = c.listManila(ctx, "snapshots")
	}
	return err
}

func (c *Cloud) shareItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, owned := range filter(h.projectShares, c.ownsShare) {
		item := sweep.Item{
			Resource: c.resource(kindShare, owned.ID, owned.Name, c.metadataEvidence(owned.Metadata, manilaDriverKey)),
			Remove:   func(ctx context.Context) error { return removeStored(ctx, c.share, "share", owned.ID) },
		}
		items = append(items, item)
		for _, s := range filter(h.projectShareSnapshots, func(s share) bool { return s.ShareID == owned.ID }) {
			if s.Description != manilaSnapshotDescription {
				items = append(items, obstacle(kindShareSnapshot, s.ID, s.Name, "someone else took it of the cluster's share; delete it", item.Key()))
				continue
			}
			items = append(items, sweep.Item{
				Resource: c.resource(kindShareSnapshot, s.ID, s.Name, "the storage driver's snapshot of share "+owned.ID),
				ProvenBy: []sweep.Key{item.Key()},
				Remove:   func(ctx context.Context) error { return removeStored(ctx, c.share, "snapshot", s.ID) },
			})
		}
	}
	return items
}
