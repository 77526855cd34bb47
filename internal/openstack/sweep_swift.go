package openstack

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

const swiftRequests = 16

// registrySuffix is what follows the infra ID in the name that the image
// registry's operator makes up for its container.
var registrySuffix = regexp.MustCompile(`^-image-registry(-[a-z]{16,})?$`)

// container is a Swift container that names a cluster.
type container struct {
	name, owner string
	// givenName is the name under which the registry's operator made it.
	givenName string
	bytes     int64
}

// swiftURL addresses the account, a container or an object. The slashes in an
// object's name stay as they are, because Apache refuses escaped ones.
func (s *Session) swiftURL(names ...string) string {
	if len(names) == 0 {
		return strings.TrimSuffix(s.objectStore.ServiceURL(), "/")
	}
	return s.objectStore.ServiceURL(mapped(names, func(name string) string { return strings.ReplaceAll(url.PathEscape(name), "%2F", "/") })...)
}

// eachName visits the entries of the account or of a container that have the prefix,
// a page at a time and several at once.
func (s *Session) eachName(ctx context.Context, address, prefix string, visit func(context.Context, string) error) error {
	for marker := ""; ; {
		var page []struct{ Name string }
		query := url.Values{"format": {"json"}, "marker": {marker}, "prefix": {prefix}}
		_, err := s.objectStore.Get(ctx, address+"?"+query.Encode(), &page, anySuccess(nil, nil)) //nolint:bodyclose // gophercloud closes it
		if err != nil || len(page) == 0 || page[len(page)-1].Name == marker {
			return err
		}
		marker = page[len(page)-1].Name
		err = parallel.Each(ctx, swiftRequests, page, func(ctx context.Context, entry struct{ Name string }) error { return visit(ctx, entry.Name) })
		if err != nil {
			return err
		}
	}
}

// listContainers has to ask about each container: a listing has no metadata. It is
// quick by asking only about those that are named for the cluster.
func (h *observation) listContainers(ctx context.Context) error {
	if h.objectStore == nil {
		return nil
	}
	prefix := lo.Ternary(h.scope == sweep.Quick, h.infraID, "")
	err := h.eachName(ctx, h.swiftURL(), prefix, func(ctx context.Context, name string) error {
		reply, err := h.objectStore.Head(ctx, h.swiftURL(name), anySuccess(nil, nil)) //nolint:bodyclose // gophercloud closes it
		if err != nil {
			return h.noteDenial(kindContainer, ignoreNotFound(fmt.Errorf("read container %s: %w", name, err)))
		}
		found := container{name: name, owner: reply.Header.Get("X-Container-Meta-" + ownerKey), givenName: reply.Header.Get("X-Container-Meta-Name")}
		found.bytes, _ = strconv.ParseInt(reply.Header.Get("X-Container-Bytes-Used"), 10, 64) // it is only shown
		if found.owner != "" {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.containers = append(h.containers, found)
		}
		return nil
	})
	// An account that was never used may not exist.
	if err = ignoreNotFound(err); err != nil {
		return fmt.Errorf("list containers: %w", err)
	}
	return nil
}

// isRegistry tells the registry's container from a copy that is named after it.
func (c *Cloud) isRegistry(found container) bool {
	if found.givenName != "" {
		return found.givenName == found.name && strings.HasPrefix(found.name, c.infraID+"-image-registry")
	}
	return c.isNamed(found.name, registrySuffix)
}

func (h *observation) containerItems() (items []sweep.Item) {
	for _, found := range filter(h.containers, func(found container) bool { return found.owner == h.infraID }) {
		discard := func(ctx context.Context) error { return h.removeContainer(ctx, found.name) }
		item := h.item(kindContainer, found.name, found.name, "metadata "+h.tag(), discard)
		if item.ByCluster = h.isRegistry(found); !item.ByCluster {
			item.Data = &sweep.Data{
				Reason: "it is not the image registry's container", Size: byteSize(found.bytes),
				Command: h.command("container", "delete", "--recursive", "--", found.name),
			}
		}
		items = append(items, item)
	}
	return items
}

// removeContainer meets a conflict, and is called again, while Swift's listing
// lags behind the deletions.
func (s *Session) removeContainer(ctx context.Context, container string) error {
	discard := func(ctx context.Context, names ...string) error {
		_, err := s.objectStore.Delete(ctx, s.swiftURL(names...), anySuccess(nil, nil)) //nolint:bodyclose // gophercloud closes it
		return ignoreNotFound(err)
	}
	err := s.eachName(ctx, s.swiftURL(container), "", func(ctx context.Context, object string) error { return discard(ctx, container, object) })
	if err != nil {
		return ignoreNotFound(err)
	}
	return discard(ctx, container)
}
