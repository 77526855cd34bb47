package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/parallel"
)

// list returns every page of a collection. Nova, Neutron, Cinder, Octavia and
// Manila link to the next page in KEY_links, and Glance in next.
//
// Unlike gophercloud's pagers, it retries a reply that breaks off, and takes
// only the query from a link: a service behind a proxy often names its own
// unreachable address there.
func list[T any](ctx context.Context, client *gophercloud.ServiceClient, path, key string, query url.Values) ([]T, error) {
	var all []T
	seen := map[string]bool{}
	for page := query.Encode(); !seen[page]; {
		seen[page] = true
		address := client.ServiceURL(path)
		if page != "" {
			address += "?" + page
		}
		var body map[string]json.RawMessage
		if _, err := client.Get(ctx, address, &body, nil); err != nil { //nolint:bodyclose // gophercloud closes it
			return nil, fmt.Errorf("list %s: %w", key, err)
		}
		var items []T
		if err := json.Unmarshal(body[key], &items); err != nil {
			return nil, fmt.Errorf("list %s: unexpected reply: %w", key, err)
		}
		all = append(all, items...)
		if next, err := url.Parse(nextLink(body, key)); err == nil && next.RawQuery != "" && len(items) > 0 {
			page = next.RawQuery
		}
	}
	return all, nil
}

func nextLink(body map[string]json.RawMessage, key string) string {
	var next string
	var links []gophercloud.Link
	_ = json.Unmarshal(body["next"], &next) // the last page has neither
	_ = json.Unmarshal(body[key+"_links"], &links)
	for _, link := range links {
		if link.Rel == "next" {
			return link.Href
		}
	}
	return next
}

func request(ctx context.Context, client *gophercloud.ServiceClient, method, address string, body, reply any) error {
	_, err := client.Request(ctx, method, address, anySuccess(body, reply)) //nolint:bodyclose // gophercloud closes it
	return err
}

func anySuccess(body, reply any) *gophercloud.RequestOpts {
	return &gophercloud.RequestOpts{
		JSONBody: body, JSONResponse: reply,
		OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
	}
}

// remove deletes by path. What is already gone counts as deleted.
func remove(ctx context.Context, client *gophercloud.ServiceClient, path ...string) error {
	return ignoreNotFound(request(ctx, client, http.MethodDelete, client.ServiceURL(path...), nil, nil))
}

func filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// first returns the first item that matches, or nil.
func first[T any](items []T, match func(T) bool) *T {
	for i := range items {
		if match(items[i]) {
			return &items[i]
		}
	}
	return nil
}

// distinctBy keeps the first item of each ID.
func distinctBy[T any](items []T, id func(T) string) []T {
	seen := map[string]bool{}
	return filter(items, func(item T) bool {
		known := seen[id(item)]
		seen[id(item)] = true
		return !known
	})
}

// collect asks about each value, several at once, and joins the answers.
func collect[V, T any](ctx context.Context, values []V, get func(context.Context, V) ([]T, error)) ([]T, error) {
	parts := make([][]T, len(values))
	group, ctx := parallel.WithContext(ctx)
	group.SetLimit(idleConnections)
	for i, value := range values {
		group.Go(func() (err error) {
			parts[i], err = get(ctx, value)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(parts...), err
}
