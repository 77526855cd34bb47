package installconfig

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/certificates"
	"provisioner/internal/document"
)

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
	if len(c.Compute) == 0 {
		c.Compute = []Pool{{Name: workerPool}}
	}
	c.ControlPlane.Name = cmp.Or(c.ControlPlane.Name, controlPlanePool)
	c.oneOf("controlPlane.name", c.ControlPlane.Name, controlPlanePool)
	c.ControlPlane.Architecture = cmp.Or(c.ControlPlane.Architecture, "amd64")
	c.eachPool(func(path string, pool *Pool) {
		if pool.Replicas == nil {
			pool.Replicas = new(defaultReplicas)
		}
		if *pool.Replicas < 0 {
			c.Source.Errorf(path+".replicas", "it cannot be negative")
		}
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

func firstList[T any](preferred, fallback []T) []T {
	if len(preferred) > 0 {
		return preferred
	}
	return fallback
}
