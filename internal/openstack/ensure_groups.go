package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
)

// GroupRule is a rule as Neutron takes and returns it.
type GroupRule struct {
	ID          string `json:"id,omitempty"`
	GroupID     string `json:"security_group_id"`
	Description string `json:"description,omitempty"`
	Direction   string `json:"direction"`
	EtherType   string `json:"ethertype"`
	Protocol    string `json:"protocol,omitempty"`
	FromPort    int    `json:"port_range_min,omitempty"`
	ToPort      int    `json:"port_range_max,omitempty"`
	CIDR        string `json:"remote_ip_prefix,omitempty"`
	SourceID    string `json:"remote_group_id,omitempty"`
}

// effect leaves out what makes no difference to the traffic.
func (r GroupRule) effect() GroupRule {
	r.ID, r.Description = "", ""
	if r.CIDR == "0.0.0.0/0" || r.CIDR == "::/0" {
		r.CIDR = ""
	}
	// Neutron stores a protocol as it was spelled.
	names := map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "50": "esp", "58": "icmp", "ipv6-icmp": "icmp", "112": "vrrp"}
	r.Protocol = cmp.Or(names[r.Protocol], r.Protocol)
	return r
}

// neutronRules gives each source a rule of its own, and no rule twice.
func neutronRules(group cluster.SecurityGroup, ids map[string]string) []GroupRule {
	var rules []GroupRule
	for _, r := range group.Rules {
		rule := GroupRule{
			GroupID: ids[group.Name], Description: r.Description, Direction: "ingress",
			Protocol: r.Protocol, FromPort: r.FromPort, ToPort: r.ToPort,
		}
		for _, cidr := range r.CIDRs {
			rule.EtherType, rule.CIDR = fmt.Sprintf("IPv%d", ipVersion(cidr.Addr())), cidr.String()
			rules = append(rules, rule)
		}
		for _, name := range r.Groups {
			rule.EtherType, rule.CIDR, rule.SourceID = "IPv4", "", ids[name]
			rules = append(rules, rule)
		}
	}
	return lo.UniqBy(rules, GroupRule.effect)
}

func (b *builder) groupIDs(known map[string]string, names ...string) []string {
	return mapped(names, func(name string) string {
		if known[name] == "" && b.err == nil {
			b.err = failuref("the security group %q is not one of the cluster's", name)
		}
		return known[name]
	})
}

// ensureSecurityGroups adds these groups' IDs to ids. Rules that someone else added stay.
func (b *builder) ensureSecurityGroups(ctx context.Context, groups []cluster.SecurityGroup, ids map[string]string) {
	for _, group := range groups {
		ids[group.Name] = b.ensureObject(ctx, securityGroups(), group.Name, fields{}).ID
	}
	for _, group := range groups {
		for _, rule := range group.Rules {
			b.groupIDs(ids, rule.Groups...) // fails for a rule without its source, which would let everyone in
		}
		b.ensureRules(ctx, group.Name, ids[group.Name], neutronRules(group, ids))
	}
}

// ensureRules adds all that are missing in one request.
func (b *builder) ensureRules(ctx context.Context, name, id string, wanted []GroupRule) {
	var missing []GroupRule
	ensure(ctx, b, "security-group-rules", name, func() (*object, error) {
		group, err := get[object](ctx, b.network, "security_group", "security-groups", id)
		missing = lo.WithoutBy(wanted, GroupRule.effect, mapped(group.Rules, GroupRule.effect)...)
		return lo.Ternary(err == nil && len(missing) == 0, &group, nil), err
	}, func() (*object, error) {
		return &object{}, b.send(ctx, http.MethodPost, fields{"security_group_rules": missing}, nil, "security-group-rules")
	})
}

func (s *Session) findServerGroup(ctx context.Context, name string) (*serverGroup, error) {
	found, err := s.projectServerGroups(ctx)
	return first(found, func(g serverGroup) bool { return g.Name == name }), err
}

func (b *builder) ensureServerGroups(ctx context.Context, groups []cluster.ServerGroup) {
	for _, group := range groups {
		find := func() (*serverGroup, error) { return b.findServerGroup(ctx, group.Name) }
		found := ensure(ctx, b, KindServerGroup, group.Name, find, func() (*serverGroup, error) {
			return servergroups.Create(ctx, b.compute, servergroups.CreateOpts{Name: group.Name, Policy: group.Policy}).Extract()
		})
		b.note(KindServerGroup, found.ID, group.Name)
	}
}
