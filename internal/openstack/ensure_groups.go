package openstack

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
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
	if name, ok := names[r.Protocol]; ok {
		r.Protocol = name
	}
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
		var sources []GroupRule
		for _, cidr := range r.CIDRs {
			rule.EtherType, rule.CIDR = fmt.Sprintf("IPv%d", ipVersion(cidr.Addr())), cidr.String()
			sources = append(sources, rule)
		}
		for _, name := range r.Groups {
			rule.EtherType, rule.CIDR, rule.SourceID = "IPv4", "", ids[name]
			sources = append(sources, rule)
		}
		rules = append(rules, missingRules(sources, rules)...)
	}
	return rules
}

func missingRules(wanted, present []GroupRule) []GroupRule {
	return filter(wanted, func(w GroupRule) bool {
		return !slices.ContainsFunc(present, func(p GroupRule) bool { return p.effect() == w.effect() })
	})
}

func groupIDs(known map[string]string, names ...string) ([]string, error) {
	ids := make([]string, len(names))
	for i, name := range names {
		if ids[i] = known[name]; ids[i] == "" {
			return nil, failuref("the security group %q is not one of the cluster's", name)
		}
	}
	return ids, nil
}

// ensureSecurityGroups returns known with these groups' IDs added. Rules that
// someone else added stay.
func (c *Cloud) ensureSecurityGroups(ctx context.Context, groups []cluster.SecurityGroup, known map[string]string, made *[]model.Resource) (map[string]string, error) {
	ids := map[string]string{}
	maps.Copy(ids, known)
	for _, group := range groups {
		o, err := c.ensureObject(ctx, securityGroups(), group.Name, fields{})
		if err != nil {
			return nil, err
		}
		ids[group.Name] = o.ID
		c.record(made, KindSecurityGroup, o.ID, group.Name)
	}
	for _, group := range groups {
		for _, rule := range group.Rules {
			// A rule without its source would admit everyone.
			if _, err := groupIDs(ids, rule.Groups...); err != nil {
				return nil, err
			}
		}
		if err := c.ensureRules(ctx, group.Name, ids[group.Name], neutronRules(group, ids)); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// ensureRules adds all that are missing in one request.
func (c *Cloud) ensureRules(ctx context.Context, name, id string, wanted []GroupRule) error {
	var missing []GroupRule
	_, err := ensure(ctx, c.Session, creation[struct{}]{
		kind: "security-group-rules", name: name,
		find: func(ctx context.Context) (*struct{}, error) {
			var reply map[string]object
			err := c.send(ctx, http.MethodGet, nil, &reply, "security-groups", id)
			if missing = missingRules(wanted, reply["security_group"].Rules); err != nil || len(missing) > 0 {
				return nil, err
			}
			return &struct{}{}, nil
		},
		create: func(ctx context.Context) (*struct{}, error) {
			return &struct{}{}, c.send(ctx, http.MethodPost, fields{"security_group_rules": missing}, nil, "security-group-rules")
		},
	})
	return err
}

func (s *Session) findServerGroup(ctx context.Context, name string) (*serverGroup, error) {
	found, err := s.projectServerGroups(ctx)
	return first(found, func(g serverGroup) bool { return g.Name == name }), err
}

func (c *Cloud) ensureServerGroups(ctx context.Context, groups []cluster.ServerGroup, made *[]model.Resource) error {
	for _, group := range groups {
		found, err := ensure(ctx, c.Session, creation[serverGroup]{
			kind: KindServerGroup, name: group.Name,
			find: func(ctx context.Context) (*serverGroup, error) { return c.findServerGroup(ctx, group.Name) },
			create: func(ctx context.Context) (*serverGroup, error) {
				created, err := servergroups.Create(ctx, c.compute, servergroups.CreateOpts{Name: group.Name, Policy: group.Policy}).Extract()
				if err != nil {
					return nil, err
				}
				return &serverGroup{ID: created.ID}, nil
			},
		})
		if err != nil {
			return err
		}
		c.record(made, KindServerGroup, found.ID, group.Name)
	}
	return nil
}

// allOf runs the steps at once, each to its end, and returns the first error.
func allOf(steps ...func() error) error {
	var group parallel.Group
	for _, step := range steps {
		group.Go(step)
	}
	return group.Wait()
}
