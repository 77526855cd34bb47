package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/samber/lo"
	"github.com/samber/lo/it"

	"provisioner/internal/parallel"
)

// list returns every page of a collection. Nova, Neutron, Cinder, Octavia and
// Manila link to the next page in KEY_links, and Glance in next. A service that
// the cloud lacks has nothing.
//
// Unlike gophercloud's pagers, it retries a reply that breaks off, and takes
// only the query from a link: a service behind a proxy often names its own
// unreachable address there.
func list[T any](ctx context.Context, client *gophercloud.ServiceClient, path, key string, query url.Values) ([]T, error) {
	var all []T
	seen := map[string]bool{}
	for page := query.Encode(); client != nil && !seen[page]; {
		seen[page] = true
		address := client.ServiceURL(strings.TrimSuffix(path+"?"+page, "?"))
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

// listAny lists what matches any of the queries, and each ID once.
func listAny[T any](
	ctx context.Context, client *gophercloud.ServiceClient, path, key string, queries []url.Values, id func(T) string,
) ([]T, error) {
	found, err := collect(ctx, queries, func(ctx context.Context, query url.Values) ([]T, error) {
		return list[T](ctx, client, path, key, query)
	})
	return lo.UniqBy(found, id), err
}

func nextLink(body map[string]json.RawMessage, key string) string {
	var next string
	var links []gophercloud.Link
	_ = json.Unmarshal(body["next"], &next) // the last page has neither
	_ = json.Unmarshal(body[key+"_links"], &links)
	return lo.FindOrElse(links, gophercloud.Link{Href: next}, func(link gophercloud.Link) bool { return link.Rel == "next" }).Href
}

// request takes a path below the service's address. Body and reply may be nil.
func request(ctx context.Context, client *gophercloud.ServiceClient, method string, body, reply any, path ...string) error {
	_, err := client.Request(ctx, method, client.ServiceURL(path...), anySuccess(body, reply)) //nolint:bodyclose // gophercloud closes it
	return err
}

// get reads one resource, which the reply has under the key.
func get[T any](ctx context.Context, client *gophercloud.ServiceClient, key string, path ...string) (T, error) {
	var reply map[string]T
	err := request(ctx, client, http.MethodGet, nil, &reply, path...)
	return reply[key], err
}

func atVersion(client *gophercloud.ServiceClient, microversion string) *gophercloud.ServiceClient {
	other := *client
	other.Microversion = microversion
	return &other
}

func anySuccess(body, reply any) *gophercloud.RequestOpts {
	return &gophercloud.RequestOpts{
		JSONBody: body, JSONResponse: reply,
		OkCodes: []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
	}
}

// remove deletes by path. What is already gone counts as deleted.
func remove(ctx context.Context, client *gophercloud.ServiceClient, path ...string) error {
	return ignoreNotFound(request(ctx, client, http.MethodDelete, nil, nil, path...))
}

// removal is remove, for later.
func removal(client *gophercloud.ServiceClient, path ...string) parallel.Step {
	return func(ctx context.Context) error { return remove(ctx, client, path...) }
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.Collect(it.Filter(slices.Values(items), keep))
}

// first returns the first item that matches, or nil.
func first[T any](items []T, match func(T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return &items[i]
	}
	return nil
}

// mapped is lo.Map without the index.
func mapped[T, R any](items []T, convert func(T) R) []R {
	return lo.Map(items, func(item T, _ int) R { return convert(item) })
}

// distinctValues returns the sorted values that are not empty.
func distinctValues[T any](items []T, value func(T) string) []string {
	return slices.Compact(slices.Sorted(slices.Values(lo.Compact(mapped(items, value)))))
}

// collect asks about each value, several at once, and joins the answers.
func collect[V, T any](ctx context.Context, values []V, ask func(context.Context, V) ([]T, error)) ([]T, error) {
	parts := make([][]T, len(values))
	err := parallel.Each(ctx, idleConnections, lo.Range(len(values)), func(ctx context.Context, i int) (err error) {
		parts[i], err = ask(ctx, values[i])
		return err
	})
	return slices.Concat(parts...), err
}
