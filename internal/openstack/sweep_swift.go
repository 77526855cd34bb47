package openstack

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"provisioner/internal/sweep"
)

const (
	containerOwnerHeader = "X-Container-Meta-" + ownerKey
	swiftRequests        = 16
)

// swiftURL addresses the account, a container or an object.
func (s *Session) swiftURL(names ...string) string {
	escaped := make([]string, len(names))
	for i, name := range names {
		escaped[i] = url.PathEscape(name)
	}
	return strings.TrimSuffix(s.objectStore.ServiceURL(escaped...), "/")
}

// eachName visits every entry of the account or of a container, a page at a time
// and several at once.
func (s *Session) eachName(ctx context.Context, address string, visit func(context.Context, string) error) error {
	for marker := ""; ; {
		var page []struct{ Name string }
		query := url.Values{"format": {"json"}, "marker": {marker}}
		if err := request(ctx, s.objectStore, http.MethodGet, address+"?"+query.Encode(), nil, &page); err != nil {
			return err
		}
		if len(page) == 0 || page[len(page)-1].Name == marker {
			return nil
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(swiftRequests)
		for _, entry := range page {
			marker = entry.Name
			group.Go(func() error { return visit(ctx, entry.Name) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}

// ownedContainers has to ask about each container: a listing has no metadata.
func (c *Cloud) ownedContainers(ctx context.Context) ([]string, error) {
	if c.objectStore == nil {
		return nil, nil
	}
	var mu sync.Mutex
	var owned []string
	err := c.eachName(ctx, c.swiftURL(), func(ctx context.Context, name string) error {
		reply, err := c.objectStore.Head(ctx, c.swiftURL(name), anySuccess(nil, nil)) //nolint:bodyclose // gophercloud closes it
		if err == nil && reply.Header.Get(containerOwnerHeader) == c.infraID {
			mu.Lock()
			defer mu.Unlock()
			owned = append(owned, name)
		}
		return c.skipDenied("object-store", ignoreNotFound(err))
	})
	// An account that was never used may not exist.
	if err = c.skipDenied("object-store", ignoreNotFound(err)); err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return owned, nil
}

func (c *Cloud) containerItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, name := range h.containers {
		items = append(items, sweep.Item{
			Resource: c.resource(kindContainer, name, name, "metadata "+c.tag()),
			Remove:   func(ctx context.Context) error { return c.removeContainer(ctx, name) },
		})
	}
	return items
}

// removeContainer meets a conflict, and is called again, while Swift's listing
// lags behind the deletions.
func (s *Session) removeContainer(ctx context.Context, container string) error {
	discard := func(ctx context.Context, names ...string) error {
		return ignoreNotFound(request(ctx, s.objectStore, http.MethodDelete, s.swiftURL(names...), nil, nil))
	}
	err := s.eachName(ctx, s.swiftURL(container), func(ctx context.Context, object string) error { return discard(ctx, container, object) })
	if err != nil {
		return ignoreNotFound(err)
	}
	return discard(ctx, container)
}
