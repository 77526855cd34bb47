package installconfig

import (
	"cmp"
	"net/netip"
	"strings"

	"provisioner/internal/document"
)

// network is a range with the place where the user wrote it.
type network struct {
	path, name string
	prefix     netip.Prefix
}

func (c *Config) settleNetworking() {
	n := &c.Networking
	typePath := "networking.networkType"
	if n.NetworkType == "" && n.OldType != "" {
		typePath = "networking.type"
	}
	n.NetworkType = cmp.Or(n.NetworkType, n.OldType, "OVNKubernetes")
	if strings.EqualFold(n.NetworkType, "Kuryr") {
		c.refuse(typePath, "Kuryr's trunks and service networks")
	}

	networks := append(n.settleMachineNetwork(), n.settleClusterNetwork()...)
	networks = append(networks, n.settleServiceNetwork()...)
	n.OldType, n.OldMachineCIDR, n.OldServiceCIDR, n.OldClusterNetworks = "", netip.Prefix{}, netip.Prefix{}, nil
	for i, current := range networks {
		c.checkNetwork(current)
		for _, earlier := range networks[:i] {
			if !current.prefix.Overlaps(earlier.prefix) {
				continue
			}
			blamed, other := current, earlier
			if !c.Source.Has(blamed.path) {
				blamed, other = earlier, current
			}
			c.Source.Errorf(blamed.path, "%s overlaps the %s %s", blamed.prefix, other.name, other.prefix)
		}
	}
	if services := n.ServiceNetwork; len(services) > 1 && services[0].Addr().Is4() && services[1].Addr().Is4() {
		c.Source.Errorf("networking.serviceNetwork[1]", "there can be only one service network for each IP family")
	}
}

func (n *Networking) settleMachineNetwork() []network {
	const name = "machine network"
	if len(n.MachineNetwork) == 0 {
		prefix := cmp.Or(n.OldMachineCIDR, netip.MustParsePrefix("10.0.0.0/16"))
		n.MachineNetwork = []MachineNetwork{{CIDR: prefix}}
		return []network{{"networking.machineCIDR", name, prefix}}
	}
	var networks []network
	for i, entry := range n.MachineNetwork {
		networks = append(networks, network{document.Index("networking.machineNetwork", i) + ".cidr", name, entry.CIDR})
	}
	return networks
}

func (n *Networking) settleClusterNetwork() []network {
	path := "networking.clusterNetwork"
	if len(n.ClusterNetwork) == 0 {
		path = "networking.clusterNetworks"
		n.ClusterNetwork = firstList(n.OldClusterNetworks, []ClusterNetwork{{CIDR: netip.MustParsePrefix("10.128.0.0/14")}})
	}
	var networks []network
	for i, entry := range n.ClusterNetwork {
		networks = append(networks, network{document.Index(path, i) + ".cidr", "cluster network", entry.CIDR})
	}
	return networks
}

func (n *Networking) settleServiceNetwork() []network {
	const name = "service network"
	if len(n.ServiceNetwork) == 0 {
		prefix := cmp.Or(n.OldServiceCIDR, netip.MustParsePrefix("172.30.0.0/16"))
		n.ServiceNetwork = []netip.Prefix{prefix}
		return []network{{"networking.serviceCIDR", name, prefix}}
	}
	var networks []network
	for i, prefix := range n.ServiceNetwork {
		networks = append(networks, network{document.Index("networking.serviceNetwork", i), name, prefix})
	}
	return networks
}

func (c *Config) checkNetwork(n network) {
	switch {
	case !n.prefix.IsValid():
		c.Source.Errorf(n.path, "it is required")
	case !n.prefix.Addr().Is4():
		c.refuse(n.path, "IPv6 or dual-stack networking")
	case n.prefix != n.prefix.Masked():
		c.Source.Errorf(n.path, "%s has host bits set; the network is %s", n.prefix, n.prefix.Masked())
	case n.prefix.Bits() == 0:
		c.Source.Errorf(n.path, "%s is the whole internet", n.prefix)
	}
}

// MachineNetworkPath is where the first machine network is, or would be, written.
func (c *Config) MachineNetworkPath() string {
	if c.Source.Has("networking.machineCIDR") && !c.Source.Has("networking.machineNetwork[0]") {
		return "networking.machineCIDR"
	}
	return "networking.machineNetwork[0].cidr"
}
