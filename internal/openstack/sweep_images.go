package openstack

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/sweep"
)

func isServerSnapshot(image images.Image) bool {
	return image.Properties["instance_uuid"] != nil || image.Properties["block_device_mapping"] != nil
}

// mayBeCloned reports whether disks that were made from one of the cluster's
// images may still need it. Stores clone only raw images, and copy the others.
func (h *observation) mayBeCloned(imageID string) bool {
	return slices.ContainsFunc(h.images, func(i images.Image) bool { return i.ID == imageID && i.DiskFormat == "raw" })
}

func (h *observation) imageItems() []sweep.Item {
	var items []sweep.Item
	for _, image := range h.images {
		item := sweep.Item{
			Resource: h.resource(KindImage, image.ID, image.Name, "tag "+h.tag()),
			Data:     h.describeImage(image),
			Remove: func(ctx context.Context) error {
				err := remove(ctx, h.image, "images", image.ID)
				if isConflict(err) {
					return fmt.Errorf("a disk is still cloned from it: %w", err)
				}
				return err
			},
		}
		item.Bootstrap = item.Bootstrap && item.Data.Disposable
		if !item.Bootstrap {
			item.After = every(KindServer)
		}
		items = append(items, item)
		for _, v := range h.servers {
			if !h.ownsServer(v) && v.bootedFrom(image.ID) && h.mayBeCloned(image.ID) {
				items = append(items, dependant(KindServer, v.ID, v.Name, item.Key()))
			}
		}
	}
	return items
}

// describeImage lets only the images go that were made to build the cluster.
func (c *Cloud) describeImage(image images.Image) *sweep.Data {
	data := &sweep.Data{Size: byteSize(image.SizeBytes), Command: c.command("image", "delete", image.ID)}
	other := first(image.Tags, func(tag string) bool { return strings.HasPrefix(tag, ownerKey+"=") && tag != c.tag() })
	switch {
	case other != nil:
		data.Reason, data.Always = "it also has the tag "+*other, true
	case image.Protected:
		data.Reason, data.Always = "it is protected", true
		data.Command = c.command("image", "set", "--unprotected", image.ID) + " && " + data.Command
	case isServerSnapshot(image), image.Name != c.infraID+"-rhcos" && image.Name != c.ignitionImageName():
		data.Reason = "it is not the cluster's boot image, and may be a backup"
	default:
		data.Disposable = true
	}
	return data
}
