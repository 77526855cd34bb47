package openstack

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/sweep"
)

type serverGroup struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Members []string `json:"members"`
}

func (s *Session) projectServerGroups(ctx context.Context) ([]serverGroup, error) {
	return list[serverGroup](ctx, s.compute, "os-server-groups", "server_groups", nil)
}

// zones returns the names of a service's zones, and of those that are up.
func zones(ctx context.Context, client *gophercloud.ServiceClient) (all, available []string, err error) {
	type zone struct {
		ZoneName  string
		ZoneState struct{ Available bool }
	}
	found, err := list[zone](ctx, client, "os-availability-zone", "availabilityZoneInfo", nil)
	name := func(z zone) string { return z.ZoneName }
	return distinctValues(found, name), distinctValues(filter(found, func(z zone) bool { return z.ZoneState.Available }), name), err
}

// groupZone returns what stands in the place of a zone in a server group's
// name, or nothing. Older releases name the control plane's groups so too.
func (c *Cloud) groupZone(g serverGroup) string {
	for _, role := range []string{"-master-", "-worker-"} {
		if zone, found := strings.CutPrefix(g.Name, c.infraID+role); found {
			return zone
		}
	}
	return ""
}

func (c *Cloud) listGroupZones(ctx context.Context, h *holdings) (err error) {
	if slices.ContainsFunc(h.projectServerGroups, func(g serverGroup) bool { return c.groupZone(g) != "" }) {
		h.zones, _, err = zones(ctx, c.compute)
	}
	return err
}

// addUnlistedServers asks about each server that has a port or volume of the
// cluster's and is not in the listing. Otherwise those would go, and it would run on.
func (c *Cloud) addUnlistedServers(ctx context.Context, h *holdings) error {
	holders := filter(slices.Concat(h.ports, h.neighbours), func(port object) bool { return strings.HasPrefix(port.DeviceOwner, "compute:") })
	ids := distinctValues(holders, func(port object) string { return port.DeviceID })
	for _, v := range filter(h.projectVolumes, func(v volume) bool { return c.ownEvidence(h, v) != "" }) {
		for _, attachment := range v.Attachments {
			ids = append(ids, attachment.ServerID)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if id == "" || h.server(id) != nil {
			continue
		}
		v, err := c.unlistedServer(ctx, id)
		if err != nil {
			return err
		}
		if v != nil {
			h.projectServers = append(h.projectServers, *v)
		}
	}
	return nil
}

// server returns the project's server with this ID, or nil.
func (h *holdings) server(id string) *server {
	return first(h.projectServers, func(v server) bool { return v.ID == id })
}

func (c *Cloud) isOwnServer(h *holdings, id string) bool {
	v := h.server(id)
	return v != nil && c.ownsServer(*v)
}

func (c *Cloud) isForeignServer(h *holdings, id string) bool {
	v := h.server(id)
	return v != nil && !c.ownsServer(*v)
}

func (c *Cloud) serverItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, v := range filter(h.projectServers, c.ownsServer) {
		preparations := slices.Concat(c.diskPreparations(h, v), c.egressPreparations(h, v))
		items = append(items, sweep.Item{
			Resource: c.resource(KindServer, v.ID, v.Name, "metadata "+c.tag()),
			Creator:  true,
			Remove: func(ctx context.Context) error {
				for ; len(preparations) > 0; preparations = preparations[1:] {
					if err := preparations[0](ctx); err != nil {
						return err
					}
				}
				return c.removeServer(ctx, v.ID)
			},
		})
	}
	return items
}

func (s *Session) removeServer(ctx context.Context, id string) error {
	v, err := s.getServer(ctx, id)
	switch {
	case err != nil || v.Status == serverDeleted:
		return ignoreNotFound(err)
	case v.Status == serverSoftDeleted: // the cloud would keep it, with its ports, for days
		err = request(ctx, s.compute, http.MethodPost, s.compute.ServiceURL("servers", id, "action"), fields{"forceDelete": nil}, nil)
	case !strings.HasSuffix(v.TaskState, "deleting"):
		err = remove(ctx, s.compute, "servers", id)
	}
	if err != nil {
		return ignoreNotFound(err)
	}
	return sweep.Pending("still " + strings.TrimSpace(strings.ToLower(v.Status)+" "+v.Fault.Message))
}

// serverGroupItems goes by name and members, since a group can carry nothing
// else. A mere prefix would also match a cluster that is named after this one.
func (c *Cloud) serverGroupItems(h *holdings) []sweep.Item {
	var items []sweep.Item
	for _, g := range h.projectServerGroups {
		rest, prefixed := strings.CutPrefix(g.Name, c.infraID+"-")
		if !prefixed || slices.ContainsFunc(g.Members, func(id string) bool { return c.isForeignServer(h, id) }) {
			continue
		}
		item := sweep.Item{
			Resource: c.resource(KindServerGroup, g.ID, g.Name, "its exact name, and no member of another owner"),
			After:    every(KindServer),
			Remove:   func(ctx context.Context) error { return remove(ctx, c.compute, "os-server-groups", g.ID) },
		}
		switch {
		case rest == "master", rest == "worker", slices.Contains(h.zones, c.groupZone(g)):
		case h.seen[g.ID], slices.ContainsFunc(g.Members, func(id string) bool { return c.isOwnServer(h, id) }):
			item.Evidence = "named for the cluster, and only its servers are members"
		default:
			continue
		}
		items = append(items, item)
	}
	return items
}

// warnOfUnprovenGroups names the empty groups that a finished sweep has left.
func (c *Cloud) warnOfUnprovenGroups(h *holdings) {
	for _, g := range h.projectServerGroups {
		if strings.HasPrefix(g.Name, c.infraID+"-") && len(g.Members) == 0 {
			c.log.Warn(fmt.Sprintf("the empty server group %s stays, as only its name suggests that it was the cluster's; if so, run %s",
				g.Name, c.command("server", "group", "delete", g.ID)))
		}
	}
}
