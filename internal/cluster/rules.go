package cluster

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/samber/lo"
)

const (
	apiPort           = 6443
	machineConfigPort = 22623
)

// SecurityGroup is a named set of ingress rules. Egress is open.
type SecurityGroup struct {
	Name string `json:"name"`
	// ClusterTagged marks the one AWS group of a machine that carries
	// kubernetes.io/cluster/ID; a second would break service load balancers.
	ClusterTagged bool `json:"clusterTagged,omitempty"`
	// Bootstrap marks the group that goes with the bootstrap machine.
	Bootstrap bool   `json:"bootstrap,omitempty"`
	Rules     []Rule `json:"rules"`
}

// Rule lets in traffic from each of its networks and groups.
type Rule struct {
	Description string `json:"description"`
	// Protocol is tcp, udp, icmp or an IP protocol number.
	Protocol string `json:"protocol"`
	// FromPort and ToPort are zero unless the protocol is tcp or udp.
	FromPort int            `json:"fromPort,omitempty"`
	ToPort   int            `json:"toPort,omitempty"`
	CIDRs    []netip.Prefix `json:"cidrs,omitempty"`
	// Groups are names of the description's own groups.
	Groups []string `json:"groups,omitempty"`
}

// Permission is a rule with one source, which is how clouds tell rules apart.
// Terraform's modules take its JSON form.
type Permission struct {
	Description string `json:"description"`
	Protocol    string `json:"protocol"`
	FromPort    int    `json:"from_port,omitempty"`
	ToPort      int    `json:"to_port,omitempty"`
	// One of these is set.
	CIDR        string `json:"cidr,omitempty"`
	SourceGroup string `json:"source_group,omitempty"`
}

// Key is the same for permissions that a cloud takes for the same. It is part of addresses in Terraform's state.
func (p Permission) Key() string {
	ports := when(p.Protocol == "tcp" || p.Protocol == "udp", fmt.Sprintf(" %d-%d", p.FromPort, p.ToPort))
	return p.Protocol + ports + " from " + p.CIDR + p.SourceGroup
}

// Permissions returns the group's rules, once for each source.
func (g SecurityGroup) Permissions() []Permission {
	var all []Permission
	for _, r := range g.Rules {
		for _, cidr := range r.CIDRs {
			all = append(all, Permission{r.Description, r.Protocol, r.FromPort, r.ToPort, cidr.String(), ""})
		}
		for _, group := range r.Groups {
			all = append(all, Permission{r.Description, r.Protocol, r.FromPort, r.ToPort, "", group})
		}
	}
	return lo.UniqBy(all, Permission.Key)
}

// traffic is a set of rules that still lack their source.
type traffic []Rule

func tcp(description string, from, to int) traffic {
	return traffic{{Description: description, Protocol: "tcp", FromPort: from, ToPort: to}}
}

func udp(description string, from, to int) traffic {
	return traffic{{Description: description, Protocol: "udp", FromPort: from, ToPort: to}}
}

func protocol(description, name string) traffic {
	return traffic{{Description: description, Protocol: name}}
}

func (t traffic) and(more ...traffic) traffic { return slices.Concat(t, slices.Concat(more...)) }

func (t traffic) from(networks []netip.Prefix, groups ...string) []Rule {
	rules := slices.Clone(t)
	for i := range rules {
		rules[i].CIDRs, rules[i].Groups = networks, groups
	}
	return rules
}

func (t traffic) fromGroups(groups ...string) []Rule { return t.from(nil, groups...) }

func anywhere() []netip.Prefix { return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)} }

// The traffic that every cluster has, on any cloud.

func icmp() traffic      { return protocol("ICMP", "icmp") }
func ssh() traffic       { return tcp("SSH", 22, 22) }
func api() traffic       { return tcp("Kubernetes API", apiPort, apiPort) }
func etcd() traffic      { return tcp("etcd", 2379, 2380) }
func kubelet() traffic   { return tcp("Kubelet", 10250, 10250) }
func nodePorts() traffic { return tcp("Node ports", 30000, 32767) }

// machineConfig hands out the cluster's secrets without authentication, so its
// source is never anywhere.
func machineConfig() traffic {
	return tcp("Machine config server", machineConfigPort, machineConfigPort)
}

// betweenNodes is what every node takes from every other, but for nodePorts and kubelet.
func betweenNodes() traffic {
	return udp("VXLAN", 4789, 4789).and(
		udp("Geneve", 6081, 6081),
		udp("IPsec IKE", 500, 500),
		udp("IPsec NAT traversal", 4500, 4500),
		protocol("IPsec ESP", "50"),
		tcp("Host services", 9000, 9999),
		udp("Host services", 9000, 9999),
		udp("Node ports", 30000, 32767),
	)
}

func controlPlaneServices() traffic {
	return tcp("OVN databases", 6641, 6642).and(
		tcp("Controller manager", 10257, 10257),
		tcp("Scheduler", 10259, 10259),
	)
}

// bootstrapGroup keeps SSH in a group that goes with the bootstrap machine, so
// that no rule need be taken from a group that the cluster uses.
func (d *Description) bootstrapGroup(name string, public bool) SecurityGroup {
	source := lo.Ternary(public, anywhere(), d.MachineNetworks)
	return SecurityGroup{Name: name, Bootstrap: true, Rules: tcp("Bootstrap SSH", 22, 22).from(source)}
}
