package installconfig

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/document"
)

// network is a range with the place where the user wrote it.
type network struct {
	path, name string
	prefix     netip.Prefix
}

func (c *Config) settleNetworking() {
	n := &c.Networking
	typePath := lo.Ternary(n.NetworkType == "", "networking.type", "networking.networkType")
	n.NetworkType = cmp.Or(n.NetworkType, n.OldType, "OVNKubernetes")
	if strings.EqualFold(n.NetworkType, "Kuryr") {
		c.refuse(typePath, "Kuryr's trunks and service networks")
	}

	networks := n.settleRanges()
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

// settleRanges fills in the ranges from their deprecated spellings or their defaults, and lists them.
func (n *Networking) settleRanges() (all []network) {
	for i, entry := range n.MachineNetwork {
		all = append(all, network{document.Index("networking.machineNetwork", i) + ".cidr", "machine network", entry.CIDR})
	}
	if len(n.MachineNetwork) == 0 {
		n.MachineNetwork = []MachineNetwork{{CIDR: cmp.Or(n.OldMachineCIDR, netip.MustParsePrefix("10.0.0.0/16"))}}
		all = append(all, network{"networking.machineCIDR", "machine network", n.MachineNetwork[0].CIDR})
	}

	path := lo.Ternary(len(n.ClusterNetwork) > 0, "networking.clusterNetwork", "networking.clusterNetworks")
	usual := []ClusterNetwork{{CIDR: netip.MustParsePrefix("10.128.0.0/14")}}
	n.ClusterNetwork = firstList(n.ClusterNetwork, n.OldClusterNetworks, usual)
	for i, entry := range n.ClusterNetwork {
		all = append(all, network{document.Index(path, i) + ".cidr", "cluster network", entry.CIDR})
	}

	for i, prefix := range n.ServiceNetwork {
		all = append(all, network{document.Index("networking.serviceNetwork", i), "service network", prefix})
	}
	if len(n.ServiceNetwork) == 0 {
		n.ServiceNetwork = []netip.Prefix{cmp.Or(n.OldServiceCIDR, netip.MustParsePrefix("172.30.0.0/16"))}
		all = append(all, network{"networking.serviceCIDR", "service network", n.ServiceNetwork[0]})
	}
	return all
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

func (c *Config) checkProxy() {
	if c.Proxy == nil {
		return
	}
	c.errorIf(c.Proxy.HTTP == "" && c.Proxy.HTTPS == "", "proxy", "it needs httpProxy or httpsProxy")
	c.checkProxyURL("proxy.httpProxy", c.Proxy.HTTP, "http")
	c.checkProxyURL("proxy.httpsProxy", c.Proxy.HTTPS, "http", "https")
	if c.Proxy.NoProxy == "*" {
		return
	}
	if bad := slices.DeleteFunc(c.Proxy.Exemptions(), validExemption); len(bad) > 0 {
		c.Source.Errorf("proxy.noProxy", "it must be * alone, or addresses, networks and domains between commas, with .example.com for all of a domain; not %.60q", bad)
	}
	c.errorIf(strings.ContainsAny(c.Proxy.NoProxy, " \t\n") && !c.Source.Generated, "proxy.noProxy",
		"openshift-install allows no spaces in it")
}

func validExemption(entry string) bool {
	_, prefixErr := netip.ParsePrefix(entry)
	_, addressErr := netip.ParseAddr(entry)
	domain := strings.ToLower(strings.Trim(entry, "."))
	return prefixErr == nil || addressErr == nil || len(validation.IsDNS1123Subdomain(domain)) == 0
}

// Exemptions returns the entries of noProxy.
func (p *Proxy) Exemptions() []string {
	return lo.Compact(lo.Map(strings.Split(p.NoProxy, ","), func(entry string, _ int) string { return strings.TrimSpace(entry) }))
}

// checkProxyURL never quotes the URL, which may hold a password.
func (c *Config) checkProxyURL(path, address string, schemes ...string) {
	if address == "" {
		return
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.User == nil && strings.Contains(address, "@") {
		c.Source.Errorf(path, "it is not a URL such as http://proxy.example.com:3128; in a password, characters such as # / ? must be percent-encoded")
		return
	}
	c.oneOf(path, parsed.Scheme, schemes...)
	host, err := netip.ParseAddr(parsed.Hostname())
	if err != nil {
		return
	}
	pods := lo.Map(c.Networking.ClusterNetwork, func(entry ClusterNetwork, _ int) netip.Prefix { return entry.CIDR })
	for _, prefix := range slices.Concat(c.Networking.ServiceNetwork, pods) {
		c.errorIf(prefix.Contains(host), path, "the proxy's address %s lies in the cluster's own network %s", host, prefix)
	}
}
