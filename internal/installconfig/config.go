// Package installconfig reads and checks install-config.yaml. Its structs are
// the one list of which fields are built, refused or passed.
package installconfig

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/certificates"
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
	return lo.Map(c.Networking.MachineNetwork, func(entry MachineNetwork, _ int) netip.Prefix { return entry.CIDR })
}

// Workers returns the pool named worker, which a valid config always has.
func (c *Config) Workers() Pool {
	none := Pool{Name: workerPool, Replicas: new(0), Architecture: c.ControlPlane.Architecture}
	return lo.FindOrElse(c.Compute, none, func(pool Pool) bool { return pool.Name == workerPool })
}

const (
	controlPlanePool = "master"
	workerPool       = "worker"
	defaultReplicas  = 3
	maxControlPlanes = 99
)

// Parse reads a file that a person wrote. Its error is for text that is not one
// YAML mapping; every other problem is in the config's Source.
func Parse(file string, data []byte) (*Config, error) { return parse(file, data, false) }

// ParseGenerated reads the copy that openshift-install keeps in the assets. It
// holds old and new spellings side by side, and no field that is not real.
func ParseGenerated(file string, data []byte) (*Config, error) { return parse(file, data, true) }

func parse(file string, data []byte, generated bool) (*Config, error) {
	source, err := document.Parse(file, data)
	if err != nil {
		return nil, err
	}
	source.Generated = generated
	c := &Config{Source: source}
	source.Decode(c)
	c.judgeFields()
	c.settleBasics()
	c.settleNetworking()
	c.settlePools()
	c.checkProxy()
	switch {
	case c.Platform.AWS != nil && c.Platform.OpenStack != nil:
		source.Errorf("platform", "it must name one platform, not both aws and openstack")
	case c.Platform.AWS != nil:
		c.settleAWS()
	case c.Platform.OpenStack != nil:
		c.settleOpenStack()
	case source.Has("platform.aws") || source.Has("platform.openstack"):
		source.Errorf("platform", "the platform's section is empty; check the indentation of what follows it")
	default:
		source.Errorf("platform", "it must have a section aws or openstack, the only platforms that are supported")
	}
	return c, nil
}

func (c *Config) settleBasics() {
	c.required("apiVersion", c.APIVersion)
	c.oneOf("apiVersion", c.APIVersion, "v1", "v1beta3", "v1beta4")
	c.APIVersion = "v1"

	c.BaseDomain = strings.TrimSuffix(c.BaseDomain, ".")
	c.dnsName("metadata.name", c.Metadata.Name)
	c.dnsName("baseDomain", c.BaseDomain)
	if longest := "api-int." + c.Domain(); len(longest) > validation.DNS1123SubdomainMaxLength {
		c.Source.Errorf("baseDomain", "with api-int and the cluster's name it has %d characters, and a DNS name has at most %d",
			len(longest), validation.DNS1123SubdomainMaxLength)
	}

	c.Publish = cmp.Or(c.Publish, "External")
	c.oneOf("publish", c.Publish, "External", PublishInternal)
	c.oneOf("additionalTrustBundlePolicy", c.AdditionalTrustBundlePolicy, "Proxyonly", "Always")
	if strings.TrimSpace(c.AdditionalTrustBundle) != "" {
		if _, err := certificates.Parse([]byte(c.AdditionalTrustBundle)); err != nil {
			c.Source.Errorf("additionalTrustBundle", "%v", err)
		}
	}
}

func (c *Config) settlePools() {
	c.Compute = firstList(c.Compute, []Pool{{Name: workerPool}})
	c.ControlPlane.Name = cmp.Or(c.ControlPlane.Name, controlPlanePool)
	c.oneOf("controlPlane.name", c.ControlPlane.Name, controlPlanePool)
	c.ControlPlane.Architecture = cmp.Or(c.ControlPlane.Architecture, "amd64")
	c.eachPool(func(path string, pool *Pool) {
		pool.Replicas = cmp.Or(pool.Replicas, new(defaultReplicas))
		c.errorIf(*pool.Replicas < 0, path+".replicas", "it cannot be negative")
		pool.Architecture = cmp.Or(pool.Architecture, c.ControlPlane.Architecture)
		c.oneOf(path+".architecture", pool.Architecture, "amd64", "arm64", "ppc64le", "s390x")
	})
	if replicas := *c.ControlPlane.Replicas; replicas < 1 || replicas > maxControlPlanes {
		c.Source.Errorf("controlPlane.replicas", "it must be from 1 to %d", maxControlPlanes)
		c.ControlPlane.Replicas = new(1)
	}
	seen := false
	for i := range c.Compute {
		pool, path := &c.Compute[i], document.Index("compute", i)+".name"
		switch pool.Name = cmp.Or(pool.Name, workerPool); {
		case pool.Name == "edge":
			c.refuse(path, "an edge pool in Local or Wavelength Zones")
		case pool.Name == workerPool && seen:
			c.Source.Errorf(path, "there is already a pool named worker")
		default:
			c.oneOf(path, pool.Name, workerPool)
		}
		seen = seen || pool.Name == workerPool
	}
}

func (c *Config) eachPool(visit func(path string, pool *Pool)) {
	visit("controlPlane", &c.ControlPlane)
	for i := range c.Compute {
		visit(document.Index("compute", i), &c.Compute[i])
	}
}

// firstList returns the first that has entries, or nil.
func firstList[T any](lists ...[]T) []T {
	return lo.FindOrElse(lists, nil, func(list []T) bool { return len(list) > 0 })
}
