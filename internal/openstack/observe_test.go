package openstack

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"provisioner/internal/model"
	"provisioner/internal/sweep"
)

func ownIDs(listing sweep.Listing, want func(sweep.Item) bool) []string {
	own := filter(listing.Items, func(item sweep.Item) bool { return !item.Foreign && want(item) })
	return distinctValues(own, func(item sweep.Item) string { return item.ID })
}

func anyItem(sweep.Item) bool { return true }

// running is populated with a registry, and with what shows its renamed worker.
func running(t *testing.T) (*fake, *Cloud, *swift) {
	t.Helper()
	f := newFake(t, "volumev3", "load-balancer", "sharev2", "object-store")
	populate(f)
	f.stored["compute/servers"][2]["tags"] = []any{testTag}
	f.add("network/ports", `{"id": "worker-port", "tags": ["$TAG"], "network_id": "net", "device_id": "worker", "device_owner": "compute:nova"}`)
	const registry = testID + "-image-registry"
	store := &swift{containers: map[string]map[string]bool{registry: {}}, owners: map[string]string{registry: testID}}
	f.intercept = func(call string, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if strings.Contains(call, " object-store") {
			serve = store.ServeHTTP
		}
		serve(w, r)
	}
	return f, f.open(), store
}

func TestAQuickListingFollowsTheClusterAndNotTheProject(t *testing.T) {
	f, c, store := running(t)
	quickly := func() (sweep.Listing, int) {
		before := len(f.callsLike(""))
		listing, err := c.Observe(t.Context(), sweep.Quick)
		noError(t, err)
		return listing, len(f.callsLike("")) - before
	}
	quick, calls := quickly()
	full, err := c.Observe(t.Context(), sweep.Full)
	noError(t, err)
	onlyInFull := []string{"described", "share-snapshot", "snapshot", "trunk", "unused-service-group", "worker-root"}
	wantEqual(t, filter(ownIDs(full, anyItem), func(id string) bool { return !slices.Contains(onlyInFull, id) }), ownIDs(quick, anyItem))
	wantEqual(t, full.Machines, quick.Machines)
	wantEqual(t, nil, quick.Unseen)

	for i := range 3 * pageSize {
		for _, collection := range []string{
			"compute/servers", "volumev3/volumes", "volumev3/snapshots", "image/images", "load-balancer/loadbalancers", "sharev2/shares", "sharev2/snapshots",
			"network/networks", "network/subnets", "network/routers", "network/ports", "network/trunks", "network/floatingips", "network/security-groups",
		} {
			f.add(collection, `{"name": "lb-sg-theirs", "device_owner": "OpenShiftEgressIP"}`)
		}
		store.containers[fmt.Sprint("theirs-", i)] = nil
	}
	_, callsAmongMany := quickly()
	wantEqual(t, calls, callsAmongMany)
}

func TestAFilterIsNoProofOfOwnership(t *testing.T) {
	f, c := populated(t)
	f.intercept = func(call string, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		query := r.URL.Query()
		// A Neutron that ignores tags is refused.
		maps.DeleteFunc(query, func(name string, _ []string) bool {
			return name != "marker" && name != "offset" && (name != "tags" || !strings.Contains(call, "network/"))
		})
		r.URL.RawQuery = query.Encode()
		serve(w, r)
	}
	listing, err := c.Observe(t.Context(), sweep.Quick)
	noError(t, err)
	wantEqual(t, []string{"keep-net"}, startingWith("keep", true, ownIDs(listing, anyItem)))
}

func TestWhatOnlyARunningClusterMakesIsMarked(t *testing.T) {
	_, c, _ := running(t)
	listing, err := c.Observe(t.Context(), sweep.Full)
	noError(t, err)
	wantEqual(t, []string{
		"claim", testID + "-image-registry", "described", "egress", "guest-egress", "on-network", "service-address", "service-group", "share",
		"unused-service-group", "worker", "worker-port", "worker-root",
	}, ownIDs(listing, func(item sweep.Item) bool { return item.ByCluster }))
}

func TestADeniedKindIsUnseenAndStopsEveryDeletion(t *testing.T) {
	for call, kind := range map[string]string{
		"GET compute/servers/detail": KindServer, "GET compute/os-server-groups": KindServerGroup, "GET volumev3/volumes/detail": KindVolume,
		"GET network/ports": KindPort, "GET image/images": KindImage, "GET network/floatingips": KindFloatingIP,
	} {
		f, c := populated(t)
		f.answer(call, http.StatusForbidden, nil)
		listing, err := c.Observe(t.Context(), sweep.Quick)
		noError(t, err)
		wantEqual(t, []string{kind}, distinctValues(listing.Unseen, func(u model.Unseen) string { return u.Kind }))
		wantEqual(t, []string{"router"}, ownIDs(listing, func(item sweep.Item) bool { return item.Kind == KindRouter }))

		wantError(t, c.destroyAll(t.Context()), "403")
		wantError(t, c.RemoveFailures(t.Context()), "403")
		wantError(t, c.RemoveDuplicates(t.Context(), nil), "403")
		if kind != KindServerGroup {
			wantError(t, c.RemoveBootstrap(t.Context()), "403")
		}
		f.wantOnlyReads()
	}
}

func TestAPortThatMayBeAnUnseenLoadBalancersStays(t *testing.T) {
	f := newFake(t, "load-balancer")
	f.add("network/networks", `{"id": "net", "tags": ["$TAG"]}`)
	f.add("network/ports", `{"id": "vip", "network_id": "net"}`)
	f.answer("GET load-balancer/loadbalancers", http.StatusForbidden, nil)
	wantError(t, f.open().destroyAll(t.Context()), "port vip", "perhaps a load balancer")
	f.wantOnlyReads()
}

func TestAnOutageStaysAnOutage(t *testing.T) {
	for _, call := range []string{"GET compute/servers/detail", "GET network/ports", "GET elsewhere/servers/detail"} {
		f := newFake(t)
		f.otherRegion = f.URL + "/elsewhere"
		f.add("image/images", `{"name": "$ID-rhcos", "tags": ["$TAG"]}`)
		f.answer(call, http.StatusServiceUnavailable, nil)
		if _, err := f.open().Observe(t.Context(), sweep.Quick); !model.IsOutage(err) {
			t.Errorf("%s: %v is no outage", call, err)
		}
	}
}

func TestAServerGroupIsStillKnownAfterItsServersHaveGone(t *testing.T) {
	f := newFake(t)
	f.add("compute/servers", `{"id": "worker", `+ownedServer+`}`)
	f.add("compute/os-server-groups", `{"id": "custom", "name": "$ID-infra", "members": ["worker"]}`, `{"id": "keep", "name": "$ID-abcde-master"}`)
	f.add("network/security-groups", `{"id": "group", "name": "$ID-master", "tags": ["$TAG"]}`)
	ctx, kill := context.WithCancel(t.Context())
	defer kill()
	f.intercept = func(call string, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if serve(w, r); call == "DELETE compute/servers/worker" {
			kill()
		}
	}
	wantError(t, f.open().destroyAll(ctx), "canceled")
	noError(t, f.open().destroyAll(t.Context()))
	wantEqual(t, []string{"DELETE compute/servers/worker", "DELETE compute/os-server-groups/custom", "DELETE network/security-groups/group"}, f.callsLike("DELETE"))
}

func TestABootstrapDiskThatStaysForASnapshotIsNotYetToGo(t *testing.T) {
	f := newFake(t, "volumev3")
	f.add("volumev3/volumes", `{"id": "root", "name": "$ID-bootstrap", `+rootVolume+`}`)
	f.add("volumev3/snapshots", `{"volume_id": "root"}`)
	listing, err := f.open().Observe(t.Context(), sweep.Quick)
	noError(t, err)
	state := sweep.Policy{}.State(listing)
	wantEqual(t, []string{"root"}, keptIDs(state))
	wantEqual(t, 0, len(state.Resources))
}

func TestLoadBalancersAreFoundThoughPortsAreDenied(t *testing.T) {
	f := newFake(t, "load-balancer")
	f.add("load-balancer/loadbalancers", `{"id": "ours", "vip_network_id": "the-users", "tags": ["$TAG"]}`, `{"id": "theirs"}`)
	f.answer("GET network/ports", http.StatusForbidden, nil)
	listing, err := f.open().Observe(t.Context(), sweep.Quick)
	noError(t, err)
	wantEqual(t, []string{"ours"}, ownIDs(listing, anyItem))
}
