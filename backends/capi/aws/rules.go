package aws

import (
	"net/netip"
	"slices"
	"strings"

	"provisioner/internal/cluster"
	"provisioner/internal/kube"
)

// The provider makes one group, named ID-ROLE, for each of these roles.
const (
	roleControlPlane = "controlplane"
	roleNode         = "node"
	roleBalancer     = "apiserver-lb"
	roleServices     = "lb"
)

// permission is one rule with one source, which is how EC2 tells rules apart.
type permission struct {
	protocol string
	from, to int
	// One of these is set.
	cidr  netip.Prefix
	group string
}

type describedPermission struct {
	permission
	description string
}

func expand(rules []cluster.Rule) []describedPermission {
	var all []describedPermission
	add := func(one permission, description string) {
		if !slices.ContainsFunc(all, func(d describedPermission) bool { return d.permission == one }) {
			all = append(all, describedPermission{one, description})
		}
	}
	for _, rule := range rules {
		from, to := rule.FromPort, rule.ToPort
		if rule.Protocol != "tcp" && rule.Protocol != "udp" {
			from, to = -1, -1
		}
		for _, cidr := range rule.CIDRs {
			add(permission{protocol: rule.Protocol, from: from, to: to, cidr: cidr}, rule.Description)
		}
		for _, group := range rule.Groups {
			add(permission{protocol: rule.Protocol, from: from, to: to, group: group}, rule.Description)
		}
	}
	return all
}

// roleOf returns the role of a group that the provider makes, or "".
func (p *Platform) roleOf(group string) string {
	role := strings.TrimPrefix(group, p.infraID()+"-")
	if slices.Contains([]string{roleControlPlane, roleNode, roleBalancer, roleServices}, role) {
		return role
	}
	return ""
}

// ownGroups returns the groups that the provider does not make.
func (p *Platform) ownGroups() []cluster.SecurityGroup {
	return slices.DeleteFunc(slices.Clone(p.spec().SecurityGroups), func(g cluster.SecurityGroup) bool { return p.roleOf(g.Name) != "" })
}

// renderRules returns the rules that the provider must add to one of its groups.
func (p *Platform) renderRules(role string) []kube.Fields {
	var rendered []kube.Fields
	for _, wanted := range expand(p.rulesFor(role)) {
		// EC2 refuses a whole request in which one permission is repeated.
		if p.builtIn(role, wanted.permission) {
			continue
		}
		rule := kube.Fields{"description": wanted.description, "protocol": wanted.protocol, "fromPort": wanted.from, "toPort": wanted.to}
		if wanted.group != "" {
			rule["sourceSecurityGroupRoles"] = []string{p.roleOf(wanted.group)}
		} else {
			rule["cidrBlocks"] = []netip.Prefix{wanted.cidr}
		}
		rendered = append(rendered, rule)
	}
	return rendered
}

func (p *Platform) rulesFor(role string) []cluster.Rule {
	for _, group := range p.spec().SecurityGroups {
		if p.roleOf(group.Name) == role {
			return group.Rules
		}
	}
	if role != roleBalancer {
		return nil
	}
	// Old assets know load balancers without a group, but the provider always
	// gives them one. It must admit whoever could reach each listener then.
	var rules []cluster.Rule
	for _, balancer := range p.spec().LoadBalancers {
		for _, listener := range balancer.Listeners {
			sources := p.job.Description.MachineNetworks
			if listener.Port == apiPort {
				sources = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}
			}
			rules = append(rules, cluster.Rule{
				Description: "Load balancer listener", Protocol: "tcp", FromPort: listener.Port, ToPort: listener.Port, CIDRs: sources,
			})
		}
	}
	return rules
}

// builtIn reports whether the provider gives a group this permission unasked.
func (p *Platform) builtIn(role string, one permission) bool {
	source := p.roleOf(one.group)
	tcp := func(from, to int) bool { return one.protocol == "tcp" && one.from == from && one.to == to }
	switch role {
	case roleControlPlane:
		return tcp(apiPort, apiPort) && source != "" && source != roleServices ||
			(tcp(2379, 2379) || tcp(2380, 2380)) && source == roleControlPlane
	case roleNode:
		return tcp(30000, 32767) && slices.Contains(p.job.Description.MachineNetworks, one.cidr) ||
			tcp(10250, 10250) && (source == roleControlPlane || source == roleNode)
	default:
		return tcp(apiPort, apiPort) && one.cidr.IsValid() && one.cidr == p.spec().VPC.CIDR
	}
}
