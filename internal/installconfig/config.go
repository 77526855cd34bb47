// Package installconfig reads and checks install-config.yaml. Its structs are
// the one list of which fields are built, refused or passed.
package installconfig

import (
	"net/netip"

	"provisioner/internal/document"
)

type (
	passed  = document.Passed
	refused = document.Refused
)

// Config is an install-config with its defaults filled in and its deprecated
// spellings moved to the current ones.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       passed `json:"kind"`
	Metadata   struct {
		Name              string `json:"name"`
		Namespace         passed `json:"namespace"`
		Labels            passed `json:"labels"`
		Annotations       passed `json:"annotations"`
		CreationTimestamp passed `json:"creationTimestamp"`
	} `json:"metadata"`
	BaseDomain      string `json:"baseDomain"`
	Publish         string `json:"publish"`
	CredentialsMode string `json:"credentialsMode"`

	Networking   Networking `json:"networking"`
	ControlPlane Pool       `json:"controlPlane"`
	Compute      []Pool     `json:"compute"`
	Platform     Platform   `json:"platform"`

	Proxy                       *Proxy `json:"proxy"`
	AdditionalTrustBundle       string `json:"additionalTrustBundle"`
	AdditionalTrustBundlePolicy string `json:"additionalTrustBundlePolicy"`
	PullSecret                  string `json:"pullSecret"`

	Arbiter          refused `json:"arbiter" asks:"arbiter machines"`
	BootstrapInPlace refused `json:"bootstrapInPlace" asks:"an installation without a bootstrap machine"`

	SSHKey                     passed `json:"sshKey"`
	FIPS                       passed `json:"fips"`
	Capabilities               passed `json:"capabilities"`
	CPUPartitioningMode        passed `json:"cpuPartitioningMode"`
	FeatureSet                 passed `json:"featureSet"`
	FeatureGates               passed `json:"featureGates"`
	ImageContentSources        passed `json:"imageContentSources"`
	ImageDigestSources         passed `json:"imageDigestSources"`
	OperatorPublishingStrategy passed `json:"operatorPublishingStrategy"`
	OSImageStream              passed `json:"osImageStream"`

	// Source holds the problems that were found, and takes further ones.
	Source *document.Document
}

// The values of publish and credentialsMode that change what is done.
const (
	PublishInternal   = "Internal"
	CredentialsManual = "Manual"
)

// Networking is the cluster's address ranges.
type Networking struct {
	NetworkType    string           `json:"networkType"`
	MachineNetwork []MachineNetwork `json:"machineNetwork"`
	ClusterNetwork []ClusterNetwork `json:"clusterNetwork"`
	ServiceNetwork []netip.Prefix   `json:"serviceNetwork"`

	ClusterNetworkMTU   passed `json:"clusterNetworkMTU"`
	OVNKubernetesConfig passed `json:"ovnKubernetesConfig"`

	OldType            string           `json:"type"`
	OldMachineCIDR     netip.Prefix     `json:"machineCIDR"`
	OldServiceCIDR     netip.Prefix     `json:"serviceCIDR"`
	OldClusterNetworks []ClusterNetwork `json:"clusterNetworks"`
}

// MachineNetwork is a range for machines.
type MachineNetwork struct {
	CIDR netip.Prefix `json:"cidr"`
}

// ClusterNetwork is a range for pods.
type ClusterNetwork struct {
	CIDR             netip.Prefix `json:"cidr"`
	HostPrefix       passed       `json:"hostPrefix"`
	HostSubnetLength passed       `json:"hostSubnetLength"`
}

// Proxy is the cluster's proxy. Its URLs may hold passwords.
type Proxy struct {
	HTTP    string `json:"httpProxy"`
	HTTPS   string `json:"httpsProxy"`
	NoProxy string `json:"noProxy"`
}

// Pool is a group of like machines. After Parse, Replicas is never nil, and the
// platform's section has defaultMachinePlatform merged in.
type Pool struct {
	Name         string `json:"name"`
	Replicas     *int   `json:"replicas"`
	Architecture string `json:"architecture"`
	Platform     struct {
		AWS       AWSPool       `json:"aws"`
		OpenStack OpenStackPool `json:"openstack"`
	} `json:"platform"`

	DiskSetup      refused `json:"diskSetup" asks:"further disks"`
	Fencing        refused `json:"fencing" asks:"a two-node control plane with fencing"`
	Hyperthreading passed  `json:"hyperthreading"`
	Management     passed  `json:"management"`
}

// Platform has exactly one section in a valid config.
type Platform struct {
	AWS       *AWS       `json:"aws"`
	OpenStack *OpenStack `json:"openstack"`
}

// Domain is the cluster's own domain.
func (c *Config) Domain() string { return c.Metadata.Name + "." + c.BaseDomain }

// MachineNetworks returns the machines' ranges. There is at least one.
func (c *Config) MachineNetworks() []netip.Prefix {
	var networks []netip.Prefix
	for _, entry := range c.Networking.MachineNetwork {
		networks = append(networks, entry.CIDR)
	}
	return networks
}

// Workers returns the pool named worker, which a valid config always has.
func (c *Config) Workers() Pool {
	for _, pool := range c.Compute {
		if pool.Name == workerPool {
			return pool
		}
	}
	return Pool{Name: workerPool, Replicas: new(0), Architecture: c.ControlPlane.Architecture}
}
