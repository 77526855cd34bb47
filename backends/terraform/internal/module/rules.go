package module

import (
	"fmt"

	"provisioner/internal/cluster"
)

// Rule admits one source. Both modules take rules in this form.
type Rule struct {
	Description string `json:"description"`
	Protocol    string `json:"protocol"`
	FromPort    int    `json:"from_port,omitempty"`
	ToPort      int    `json:"to_port,omitempty"`
	CIDR        string `json:"cidr,omitempty"`
	SourceGroup string `json:"source_group,omitempty"`
}

// Key is made of all that a cloud tells rules apart by.
func (r Rule) Key() string {
	ports := ""
	if r.Protocol == "tcp" || r.Protocol == "udp" {
		ports = fmt.Sprintf(" %d-%d", r.FromPort, r.ToPort)
	}
	return r.Protocol + ports + " from " + r.CIDR + r.SourceGroup
}

// Rules returns a group's rules by key, one for each source.
func Rules(group cluster.SecurityGroup) map[string]Rule {
	rules := map[string]Rule{}
	for _, r := range group.Rules {
		add := func(cidr, source string) {
			rule := Rule{r.Description, r.Protocol, r.FromPort, r.ToPort, cidr, source}
			rules[rule.Key()] = rule
		}
		for _, cidr := range r.CIDRs {
			add(cidr.String(), "")
		}
		for _, source := range r.Groups {
			add("", source)
		}
	}
	return rules
}

// List returns items, or an empty list where JSON would say null.
func List[T any](items []T) []T { return append([]T{}, items...) }
