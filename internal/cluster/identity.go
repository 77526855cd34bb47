package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"provisioner/internal/assets"
	"provisioner/internal/model"
)

var infraIDPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9-]{0,61}[A-Za-z0-9]$`)

// ValidateInfraID refuses an ID that is blank or could act as a pattern, since
// destroy deletes whatever the ID matches.
func ValidateInfraID(id string) error {
	if !infraIDPattern.MatchString(id) {
		return &model.ConfigError{Err: fmt.Errorf(
			"%q is not an infrastructure ID: one has 2 to 63 letters, digits and inner hyphens, as in demo-x7k2p", id)}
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
		identity.Platform = PlatformOpenStack
		identity.Cloud = cloudName(m.OpenStack.Cloud)
		return identity, nil
	}
	identity.Platform = PlatformAWS
	identity.Region = m.AWS.Region
	identity.Domain = strings.TrimSuffix(m.AWS.ClusterDomain, ".")
	identity.HostedZoneRole = m.AWS.HostedZoneRole
	for _, endpoint := range m.AWS.ServiceEndpoints {
		identity.addEndpoint(endpoint.Name, endpoint.URL)
	}
	return identity, nil
}

func cloudName(stated string) string { return cmp.Or(stated, os.Getenv("OS_CLOUD"), "openstack") }

func (i *Identity) addEndpoint(service, address string) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	if i.Endpoints == nil {
		i.Endpoints = map[string]string{}
	}
	i.Endpoints[service] = address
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
