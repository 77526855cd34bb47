package installconfig

import (
	"cmp"
	"strings"

	"provisioner/internal/document"
)

// OpenStackPool is a pool's platform.openstack, or defaultMachinePlatform.
type OpenStackPool struct {
	Type                       string        `json:"type"`
	Zones                      []string      `json:"zones"`
	RootVolume                 *CinderVolume `json:"rootVolume"`
	ServerGroupPolicy          string        `json:"serverGroupPolicy"`
	AdditionalNetworkIDs       []string      `json:"additionalNetworkIDs"`
	AdditionalSecurityGroupIDs []string      `json:"additionalSecurityGroupIDs"`
}

// CinderVolume is a machine's root volume. Its lists, like the pool's zones,
// have one entry for all machines or one for each failure domain.
type CinderVolume struct {
	Size    int      `json:"size"`
	Types   []string `json:"types"`
	Zones   []string `json:"zones"`
	OldType string   `json:"type"`
}

const minRootVolumeGiB = 25

// FailureDomains returns how many placements the pool's machines take in turn.
func (p OpenStackPool) FailureDomains() int {
	if p.RootVolume == nil {
		return max(len(p.Zones), 1)
	}
	return max(len(p.Zones), len(p.RootVolume.Types), len(p.RootVolume.Zones), 1)
}

func (c *Config) settleOpenStackPools() {
	o := c.Platform.OpenStack
	adopt(c, openStackPath+".computeFlavor", "defaultMachinePlatform.type", &o.OldComputeFlavor, &o.DefaultMachinePlatform.Type)
	c.settleOpenStackPool(openStackPath+".defaultMachinePlatform", &o.DefaultMachinePlatform)
	defaults := o.DefaultMachinePlatform
	o.DefaultMachinePlatform = OpenStackPool{}

	c.eachPool(func(path string, pool *Pool) {
		c.otherPlatform(path + ".platform.aws")
		path += ".platform.openstack"
		own := &pool.Platform.OpenStack
		c.settleOpenStackPool(path, own)
		own.inherit(defaults)
		if own.Type == "" && *pool.Replicas > 0 {
			c.Source.Errorf(path+".type", "a flavor is required, here or in platform.openstack.defaultMachinePlatform.type")
		}
		if volume := own.RootVolume; volume != nil {
			for _, length := range []int{len(own.Zones), len(volume.Types), len(volume.Zones)} {
				if length > 1 && length != own.FailureDomains() {
					c.Source.Errorf(path+".rootVolume", "zones, rootVolume.types and rootVolume.zones have %d, %d and %d entries; those with more than one must have the same number",
						len(own.Zones), len(volume.Types), len(volume.Zones))
				}
			}
		}
	})
}

func (c *Config) settleOpenStackPool(path string, pool *OpenStackPool) {
	c.oneOf(path+".serverGroupPolicy", pool.ServerGroupPolicy, "soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity")
	c.uuids(path+".additionalNetworkIDs", pool.AdditionalNetworkIDs)
	c.uuids(path+".additionalSecurityGroupIDs", pool.AdditionalSecurityGroupIDs)
	// Older releases write one blank zone for the default one.
	if strings.Join(pool.Zones, "") == "" {
		pool.Zones = nil
	}
	volume := pool.RootVolume
	if volume == nil {
		return
	}
	path += ".rootVolume"
	if volume.OldType != "" && len(volume.Types) > 0 && !c.Source.Generated {
		c.Source.Errorf(path+".type", "it is the deprecated spelling of types; keep one")
	}
	if volume.OldType != "" {
		volume.Types, volume.OldType = firstList(volume.Types, []string{volume.OldType}), ""
	}
	if len(volume.Types) == 0 && !c.Source.Generated {
		c.Source.Errorf(path+".types", "it is required")
	}
	if volume.Size < minRootVolumeGiB && !c.Source.Generated {
		c.Source.Errorf(path+".size", "it must be at least %d GiB", minRootVolumeGiB)
	}
}

func (c *Config) uuids(path string, ids []string) {
	c.distinct(path, ids)
	for i, id := range ids {
		c.matches(document.Index(path, i), id, uuidPattern, "a UUID")
	}
}

func (p *OpenStackPool) inherit(defaults OpenStackPool) {
	p.Type = cmp.Or(p.Type, defaults.Type)
	p.Zones = firstList(p.Zones, defaults.Zones)
	p.ServerGroupPolicy = cmp.Or(p.ServerGroupPolicy, defaults.ServerGroupPolicy, "soft-anti-affinity")
	p.AdditionalNetworkIDs = firstList(p.AdditionalNetworkIDs, defaults.AdditionalNetworkIDs)
	p.AdditionalSecurityGroupIDs = firstList(p.AdditionalSecurityGroupIDs, defaults.AdditionalSecurityGroupIDs)
	if p.RootVolume == nil {
		p.RootVolume = defaults.RootVolume
	} else if defaults.RootVolume != nil {
		p.RootVolume.Zones = firstList(p.RootVolume.Zones, defaults.RootVolume.Zones)
	}
}
