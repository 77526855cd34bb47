package openstack

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/samber/lo"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

type serverGroup = servergroups.ServerGroup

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

// listServerGroups lists the project's, since Nova has no filter for them.
func (h *observation) listServerGroups(ctx context.Context) error {
	all, err := h.projectServerGroups(ctx)
	h.serverGroups = filter(all, func(g serverGroup) bool { return strings.HasPrefix(g.Name, h.infraID+"-") })
	if err == nil && slices.ContainsFunc(h.serverGroups, func(g serverGroup) bool { return h.groupZone(g) != "" }) {
		h.zones, _, err = zones(ctx, h.compute)
	}
	return err
}

// addUnlistedServers asks about each server that has a port, volume or group of the
// cluster's and is not in the listing. Otherwise those would go, and it would run on.
func (h *observation) addUnlistedServers(ctx context.Context) error {
	attached := filter(slices.Concat(h.ports, h.networkPorts), func(port object) bool { return strings.HasPrefix(port.DeviceOwner, "compute:") })
	ids := distinctValues(attached, func(port object) string { return port.DeviceID })
	for _, v := range filter(h.volumes, func(v volume) bool { return h.ownEvidence(v) != "" || h.deletedWith(v) != nil }) {
		for _, attachment := range v.Attachments {
			ids = append(ids, attachment.ServerID)
		}
	}
	for _, g := range h.serverGroups {
		ids = append(ids, g.Members...)
	}
	ids = filter(lo.Uniq(ids), func(id string) bool { return id != "" && h.server(id) == nil })
	found, err := collect(ctx, ids, h.unlistedServer)
	h.servers = append(h.servers, found...)
	return err
}

// server returns the project's server with this ID, or nil.
func (h *observation) server(id string) *server {
	return first(h.servers, func(v server) bool { return v.ID == id })
}

func (h *observation) isOwnServer(id string) bool {
	v := h.server(id)
	return v != nil && h.ownsServer(*v)
}

func (h *observation) isForeignServer(id string) bool {
	v := h.server(id)
	return v != nil && !h.ownsServer(*v)
}

// isMadeByCluster reports whether a server is a worker, or replaced one of the control plane.
func (h *observation) isMadeByCluster(id string) bool {
	v := h.server(id)
	return v != nil && h.ownsServer(*v) && (h.machine(*v).Role == model.RoleWorker || h.resource(KindServer, id, v.Name, "").ByCluster)
}

func (h *observation) serverItems() []sweep.Item {
	return mapped(filter(h.servers, h.ownsServer), func(v server) sweep.Item {
		steps := slices.Concat(h.diskPreparations(v), h.egressPreparations(v), h.groupPreparations(v))
		steps = append(steps, func(ctx context.Context) error { return h.removeServer(ctx, v.ID) })
		item := h.item(KindServer, v.ID, v.Name, "metadata "+h.tag(), inOrder(steps...))
		item.Creator, item.ByCluster = true, h.isMadeByCluster(v.ID)
		return item
	})
}

func (s *Session) removeServer(ctx context.Context, id string) error {
	v, err := get[server](ctx, s.compute, "server", "servers", id)
	switch {
	case err != nil || v.Status == serverDeleted:
		return ignoreNotFound(err)
	case v.Status == serverSoftDeleted: // the cloud would keep it, with its ports, for days
		err = request(ctx, s.compute, http.MethodPost, fields{"forceDelete": nil}, nil, "servers", id, "action")
	case !strings.HasSuffix(v.TaskState, "deleting"):
		err = remove(ctx, s.compute, "servers", id)
	}
	if err != nil {
		return ignoreNotFound(err)
	}
	return sweep.Pending("still " + strings.TrimSpace(strings.ToLower(v.Status)+" "+v.Fault.Message))
}

// hasUsualName reports whether a group has one of the exact names that a backend gives.
func (h *observation) hasUsualName(g serverGroup) bool {
	return g.Name == h.infraID+"-master" || g.Name == h.infraID+"-worker" || slices.Contains(h.zones, h.groupZone(g))
}

// groupTag, on one of the cluster's security groups, says that the cluster's
// servers were members of a server group, which can itself carry no mark.
func groupTag(g serverGroup) string { return markPrefix + "group-" + g.ID }

// groupPreparations note a server's group, since the proof goes with its last member.
func (h *observation) groupPreparations(v server) (steps []parallel.Step) {
	marked := first(h.securityGroups, func(o object) bool { return !h.inBootstrapSet(o.Name) })
	for _, g := range h.serverGroups {
		if marked != nil && slices.Contains(g.Members, v.ID) && !h.hasUsualName(g) {
			steps = append(steps, func(ctx context.Context) error {
				// Without the note, only an interrupted destroy leaves the group, and names it.
				err := h.addTag(ctx, securityGroups(), *marked, groupTag(g))
				return lo.Ternary(Permanent(err), nil, err)
			})
		}
	}
	return steps
}

// serverGroupItems goes by name and members, since a group can carry nothing
// else. A mere prefix would also match a cluster that is named after this one.
func (h *observation) serverGroupItems() (items []sweep.Item) {
	for _, g := range filter(h.serverGroups, func(g serverGroup) bool { return !slices.ContainsFunc(g.Members, h.isForeignServer) }) {
		noted := lo.FromPtr(first(h.securityGroups, func(o object) bool { return slices.Contains(o.Tags, groupTag(g)) }))
		var evidence string
		switch {
		case h.hasUsualName(g):
			evidence = "its exact name, and no member of another owner"
		case noted.ID != "", h.seen[g.ID], slices.ContainsFunc(g.Members, h.isOwnServer):
			evidence = "named for the cluster, and only its servers are members"
		default:
			continue
		}
		item := h.item(KindServerGroup, g.ID, g.Name, evidence, removal(h.compute, "os-server-groups", g.ID), KindServer)
		item.ProvenBy = keyOf(KindSecurityGroup, noted.ID)
		items = append(items, item)
	}
	return items
}

// warnOfUnprovenGroups names the empty groups that a finished sweep has left.
func (h *observation) warnOfUnprovenGroups() {
	for _, g := range h.serverGroups {
		if len(g.Members) == 0 {
			h.log.Warn(fmt.Sprintf("the empty server group %s stays, as only its name suggests that it was the cluster's; if so, run %s",
				g.Name, h.command("server", "group", "delete", g.ID)))
		}
	}
}
