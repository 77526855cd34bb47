package installconfig

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

func (c *Config) checkProxy() {
	if c.Proxy == nil {
		return
	}
	if c.Proxy.HTTP == "" && c.Proxy.HTTPS == "" {
		c.Source.Errorf("proxy", "it needs httpProxy or httpsProxy")
	}
	c.checkProxyURL("proxy.httpProxy", c.Proxy.HTTP, "http")
	c.checkProxyURL("proxy.httpsProxy", c.Proxy.HTTPS, "http", "https")
	if c.Proxy.NoProxy == "*" {
		return
	}
	if bad := slices.DeleteFunc(c.Proxy.Exemptions(), validExemption); len(bad) > 0 {
		c.Source.Errorf("proxy.noProxy", "it must be * alone, or addresses, networks and domains between commas, with .example.com for all of a domain; not %.60q", bad)
	}
	if strings.ContainsAny(c.Proxy.NoProxy, " \t\n") && !c.Source.Generated {
		c.Source.Errorf("proxy.noProxy", "openshift-install allows no spaces in it")
	}
}

func validExemption(entry string) bool {
	_, prefixErr := netip.ParsePrefix(entry)
	_, addressErr := netip.ParseAddr(entry)
	domain := strings.ToLower(strings.Trim(entry, "."))
	return prefixErr == nil || addressErr == nil || len(validation.IsDNS1123Subdomain(domain)) == 0
}

// Exemptions returns the entries of noProxy.
func (p *Proxy) Exemptions() []string {
	var entries []string
	for entry := range strings.SplitSeq(p.NoProxy, ",") {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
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
	inside := slices.Clone(c.Networking.ServiceNetwork)
	for _, entry := range c.Networking.ClusterNetwork {
		inside = append(inside, entry.CIDR)
	}
	for _, prefix := range inside {
		if prefix.Contains(host) {
			c.Source.Errorf(path, "the proxy's address %s lies in the cluster's own network %s", host, prefix)
		}
	}
}
