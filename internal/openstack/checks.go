package openstack

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/preflight"
	"provisioner/internal/shim"
)

// The checks that report what Resolve could not find.
const (
	checkImage   = "image"
	checkNetwork = "network"
)

const remake = ", and make the assets again"

// checker asks the questions about one resolved description.
type checker struct {
	*Cloud
	o *cluster.OpenStack
	// Several checks need these, and each is fetched once.
	allFlavors func(context.Context) ([]flavor, error)
	existing   func(context.Context) (*observation, error)
}

// Checks returns the preflight checks. They only read.
func (c *Cloud) Checks(a *assets.Assets, d *cluster.Description) []preflight.Check {
	k := &checker{Cloud: c, o: d.OpenStack, allFlavors: once(c.flavors), existing: once(c.observeBuilt)}
	standInToken := strings.Repeat("x", 255) // as long as a Fernet token gets
	return []preflight.Check{
		{Name: "credentials", Run: k.checkCredentials},
		{Name: checkImage, Run: k.checkImage},
		{Name: "flavor", Run: k.checkFlavors},
		{Name: "zones", Run: k.checkZones},
		{Name: "volume-types", Run: k.checkVolumeTypes},
		{Name: checkNetwork, Run: k.checkNetwork},
		{Name: "security-groups", Run: k.checkSecurityGroups},
		{Name: "floating-ips", Run: k.checkFloatingIPs},
		{Name: "vips", Run: k.checkVIPs},
		{Name: "quota", Run: k.checkQuotas},
		shim.Check(c.shimSpec(d, a.BootstrapIgnition, uuid.Nil.String(), standInToken)),
	}
}

func failed(remedy, format string, args ...any) preflight.Finding {
	return preflight.Finding{Severity: preflight.Failure, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

func warned(remedy, format string, args ...any) preflight.Finding {
	return preflight.Finding{Severity: preflight.Warning, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

func (k *checker) unresolvedBy(check string) []preflight.Finding {
	return filter(k.unresolved, func(f preflight.Finding) bool { return f.Check == check })
}

// checkCredentials has only warnings: credentials that do not work fail earlier.
func (k *checker) checkCredentials(context.Context) (findings []preflight.Finding, _ error) {
	source := k.credentials.Source
	if k.credentials.insecure() {
		findings = append(findings, warned("set cacert and remove verify: false; the bootstrap machine verifies the image service in any case",
			"certificate verification is off for %s, so anyone on the way can read the credentials", source))
	}
	if strings.HasPrefix(k.authOptions.IdentityEndpoint, "http:") {
		findings = append(findings, warned("use an https auth_url", "%s sends its secret without TLS", source))
	}
	if k.delegated().Auth.Token != "" {
		findings = append(findings, warned("use a password or an application credential",
			"%s gives the backend a token that cannot be renewed; it expires at %s", source, k.provider.TokenExpiry().UTC().Format("2006-01-02 15:04 UTC")))
	}
	return findings, nil
}

func (k *checker) checkImage(ctx context.Context) ([]preflight.Finding, error) {
	findings := k.unresolvedBy(checkImage)
	base := k.o.Image
	if base.Source == "" || !slices.ContainsFunc(allServers(k.o), func(v *cluster.Server) bool { return v.Image == base.Name && v.ImageID == "" }) {
		return findings, nil
	}
	source, err := parseImageSource(base.Source)
	if err == nil && source.url.Scheme == "file" {
		var file io.Closer
		if file, _, err = k.fetch(ctx, source, ""); err == nil {
			err = file.Close()
		}
	}
	if err != nil {
		return append(findings, failed("mend platform.openstack.clusterOSImage or the file that it names", "%v", err)), nil
	}
	if source.digest == "" && source.url.Scheme != "file" {
		findings = append(findings, warned("add ?sha256=DIGEST, of the uncompressed image, to platform.openstack.clusterOSImage",
			"the download of %s cannot be verified", source))
	}
	return findings, nil
}

func (k *checker) checkNetwork(ctx context.Context) ([]preflight.Finding, error) {
	findings := k.unresolvedBy(checkNetwork)
	if _, err := k.requireTags(ctx); Permanent(err) && !isDenied(err) {
		findings = append(findings, failed("without it the cluster could not be destroyed", "%v", err))
	} else if err != nil && len(findings) == 0 {
		return nil, err
	}
	return findings, nil
}

func (k *checker) checkSecurityGroups(ctx context.Context) (findings []preflight.Finding, _ error) {
	names := distinctValues(k.o.SecurityGroups, func(g cluster.SecurityGroup) string { return g.Name })
	found, err := k.inProject(ctx, securityGroups(), url.Values{"name": names})
	if err != nil {
		return nil, err
	}
	for _, g := range filter(found, func(g object) bool { return slices.Contains(names, g.Name) && !k.owns(g) }) {
		findings = append(findings, failed("rename it, since the cluster's machines look their groups up by name",
			"the security group %s is named %q and is not this cluster's", g.ID, g.Name))
	}
	_, missing, err := k.lookUpExtras(ctx, k.o, securityGroups())
	for _, id := range missing {
		findings = append(findings, failed("correct additionalSecurityGroupIDs"+remake, "the project cannot see a security group %s", id))
	}
	return findings, err
}

func (k *checker) checkFloatingIPs(ctx context.Context) (findings []preflight.Finding, _ error) {
	for _, vip := range filter(k.o.VIPPorts, func(p cluster.VIPPort) bool { return p.FloatingIP.IsValid() }) {
		h, err := k.existing(ctx)
		if err != nil {
			return nil, err
		}
		switch address, err := k.findFloatingIP(ctx, vip.FloatingIP); {
		case err != nil:
			return nil, err
		case address == nil:
			findings = append(findings, failed("allocate it with \"openstack floating ip create\", or name another"+remake,
				"the project has no floating IP %s", vip.FloatingIP))
		case k.o.ExternalNetworkID != "" && address.FloatingNetworkID != k.o.ExternalNetworkID:
			findings = append(findings, failed("name an address of that network"+remake,
				"floating IP %s is not on the external network %q", vip.FloatingIP, k.o.ExternalNetwork))
		case address.PortID != "" && !hasID(h.ports, address.PortID):
			findings = append(findings, failed("detach it, or name another"+remake,
				"floating IP %s is in use by port %s", vip.FloatingIP, address.PortID))
		}
	}
	return findings, nil
}

func (k *checker) checkVIPs(ctx context.Context) (findings []preflight.Finding, _ error) {
	n := k.o.Network
	if !n.Existing || n.SubnetID == "" {
		return nil, nil
	}
	for _, vip := range k.o.VIPPorts {
		wanted := fixedIP{SubnetID: n.SubnetID, Address: vip.Address.String()}
		found, err := k.visible(ctx, ports(), url.Values{"network_id": {n.ID}, "fixed_ips": {"ip_address=" + wanted.Address}})
		if err != nil {
			return nil, err
		}
		if holder := first(found, func(p object) bool { return slices.Contains(p.FixedIPs, wanted) && !k.owns(p) }); holder != nil {
			findings = append(findings, failed("delete that port, or choose a free address in apiVIPs or ingressVIPs"+remake,
				"the VIP %s is in use by port %s", vip.Address, strings.TrimSpace(holder.ID+" "+holder.Name)))
		}
	}
	return findings, nil
}

// once shares the first call's result with all later ones.
func once[T any](fetch func(context.Context) (T, error)) func(context.Context) (T, error) {
	var done sync.Once
	var value T
	var err error
	return func(ctx context.Context) (T, error) {
		done.Do(func() { value, err = fetch(ctx) })
		return value, err
	}
}
