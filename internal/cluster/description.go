// Package cluster computes the one description of a cluster that both backends
// render. Fields marked "resolved" are empty until the cloud has been asked.
// Those with a tf tag are among the Terraform modules' variables, by that name.
package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/model"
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

	Proxy *installconfig.Proxy `json:"-"`
	// TrustBundle is additionalTrustBundle, as PEM.
	TrustBundle string `json:"-"`
	// Problems holds the warnings and unknown fields, which preflight reports.
	Problems document.Problems `json:"-"`

	AWS       *AWS       `json:"aws,omitempty"`
	OpenStack *OpenStack `json:"openstack,omitempty"`
}

var infraIDPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,61}[A-Za-z0-9]$`)

// ValidateInfraID refuses an ID that is blank or could act as a pattern, since
// destroy deletes whatever the ID matches.
func ValidateInfraID(id string) error {
	if !infraIDPattern.MatchString(id) {
		return model.Refuse("%q is not an infrastructure ID: one has 2 to 63 letters, digits and inner hyphens, as in demo-x7k2p", id)
	}
	return nil
}

// ReadIdentity reads a cluster's identity from metadata.json alone. Its Domain
// is empty on OpenStack and for the oldest AWS assets.
func ReadIdentity(dir string) (Identity, error) {
	metadata, err := assets.ReadMetadata(dir)
	if err != nil {
		return Identity{}, err
	}
	return identify(dir, metadata)
}

func identify(dir string, m *assets.Metadata) (Identity, error) {
	if err := cmp.Or(ValidateInfraID(m.InfraID), validateIdentifier(m)); err != nil {
		return Identity{}, model.Refuse("%s: %w", filepath.Join(dir, assets.MetadataFile), err)
	}
	identity := Identity{InfraID: m.InfraID, Name: m.ClusterName, ClusterID: m.ClusterID}
	if m.OpenStack != nil {
		identity.Platform, identity.Cloud = PlatformOpenStack, cloudName(m.OpenStack.Cloud)
		return identity, nil
	}
	identity.Platform, identity.Region = PlatformAWS, m.AWS.Region
	identity.Domain, identity.HostedZoneRole = strings.TrimSuffix(m.AWS.ClusterDomain, "."), m.AWS.HostedZoneRole
	identity.addEndpoints(m.AWS.ServiceEndpoints)
	return identity, nil
}

func cloudName(stated string) string { return cmp.Or(stated, os.Getenv("OS_CLOUD"), "openstack") }

func (i *Identity) addEndpoints(endpoints []installconfig.ServiceEndpoint) {
	for _, endpoint := range endpoints {
		i.Endpoints = lo.Assign(i.Endpoints, map[string]string{endpoint.Name: endpoint.Address()})
	}
}

// validateIdentifier refuses a file whose tag filters name another cluster than
// its IDs do, or none: it was edited, and either could be the one that is meant.
func validateIdentifier(m *assets.Metadata) error {
	if m.OpenStack != nil {
		if id, stated := m.OpenStack.Identifier["openshiftClusterID"]; stated && id != m.InfraID {
			return fmt.Errorf("openstack.identifier names %q, but infraID is %q", id, m.InfraID)
		}
		return nil
	}
	for i, filter := range m.AWS.Identifier {
		if len(filter) == 0 {
			return fmt.Errorf("aws.identifier[%d] is empty, and would match every resource", i)
		}
		for key, value := range filter {
			if _, id, found := strings.Cut(key, "/cluster/"); found && id != m.InfraID {
				return fmt.Errorf("aws.identifier[%d] names %q, but infraID is %q", i, id, m.InfraID)
			}
			if key == "openshiftClusterID" && m.ClusterID != "" && value != m.ClusterID {
				return fmt.Errorf("aws.identifier[%d] names %q, but clusterID is %q", i, value, m.ClusterID)
			}
		}
	}
	return nil
}
