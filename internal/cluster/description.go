// Package cluster computes the one description of a cluster that both backends
// render. Fields marked "resolved" are empty until the cloud has been asked.
package cluster

import (
	"net/netip"

	"provisioner/internal/document"
)

// Platform names a cloud.
type Platform string

// The platforms.
const (
	PlatformAWS       Platform = "aws"
	PlatformOpenStack Platform = "openstack"
)

// Identity is enough to find a cluster in its cloud. It comes from
// metadata.json, or from flags, which give only the ID and the place.
type Identity struct {
	Platform Platform `json:"platform"`
	InfraID  string   `json:"infraID"`
	Name     string   `json:"name,omitempty"`
	// ClusterID is the UUID.
	ClusterID string `json:"clusterID,omitempty"`
	// Domain is the name followed by the base domain.
	Domain string `json:"domain,omitempty"`

	Region string `json:"region,omitempty"`
	// Endpoints maps AWS service names to URLs.
	Endpoints      map[string]string `json:"serviceEndpoints,omitempty"`
	HostedZoneRole string            `json:"hostedZoneRole,omitempty"`

	// Cloud is the entry in clouds.yaml.
	Cloud string `json:"cloud,omitempty"`
}

// Generation tells which names the assets' Machines and MachineSets look up.
type Generation string

// The generations of names.
const (
	UpTo415 Generation = "up-to-4.15"
	From416 Generation = "from-4.16"
)

// Description is everything that is built for one cluster. Its JSON form is
// safe to print.
type Description struct {
	Identity
	BaseDomain string     `json:"baseDomain"`
	Generation Generation `json:"generation"`
	// External is false for publish: Internal.
	External        bool           `json:"external"`
	MachineNetworks []netip.Prefix `json:"machineNetworks"`
	Proxy           *Proxy         `json:"-"`
	// TrustBundle is additionalTrustBundle, as PEM.
	TrustBundle string `json:"-"`
	// Problems holds the warnings and unknown fields, which preflight reports.
	Problems document.Problems `json:"-"`

	AWS       *AWS       `json:"aws,omitempty"`
	OpenStack *OpenStack `json:"openstack,omitempty"`
}

// Proxy is the user's own proxy setting. Its URLs may hold passwords.
type Proxy struct {
	HTTP, HTTPS string
	NoProxy     []string
}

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

// Rule admits traffic from each of its networks and groups.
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
