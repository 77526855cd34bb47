package openstack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	volumelimits "github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/limits"
	computelimits "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/limits"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/quotas"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
	"provisioner/internal/preflight"
)

// The quotas, by their names in "openstack quota set".
const (
	quotaInstances    = "instances"
	quotaCores        = "cores"
	quotaRAM          = "ram"
	quotaServerGroups = "server-groups"
	quotaNetworks     = "networks"
	quotaSubnets      = "subnets"
	quotaRouters      = "routers"
	quotaPorts        = "ports"
	quotaFloatingIPs  = "floating-ips"
	quotaGroups       = "secgroups"
	quotaRules        = "secgroup-rules"
	quotaVolumes      = "volumes"
	quotaGigabytes    = "gigabytes"
)

// Neutron gives a new group an egress rule for each IP version.
const defaultRules = 2

// allowance is one quota. A negative limit is none.
type allowance struct{ used, limit int }

// demand is what is still to be made, by quota.
type demand map[string]int

func (k *checker) checkQuotas(ctx context.Context) ([]preflight.Finding, error) {
	var h *observation
	var flavors []flavor
	if err := parallel.Run(ctx, parallel.Into(&h, k.existing), parallel.Into(&flavors, k.allFlavors)); err != nil {
		return nil, err
	}
	own, workers := k.demand(h, flavors)
	if record, candidates, err := k.recordGroups(ctx); err != nil {
		return nil, err
	} else if record == nil && len(candidates) == 0 {
		own[quotaGroups]++
		own[quotaRules] += defaultRules
	}
	allowances, err := k.allowances(ctx, own[quotaVolumes]+workers[quotaVolumes] > 0)

	var findings []preflight.Finding
	for _, name := range slices.Sorted(maps.Keys(allowances)) {
		a, needed := allowances[name], own[name]+workers[name]
		if needed == 0 || a.limit < 0 || a.used+needed <= a.limit {
			continue
		}
		remedy := fmt.Sprintf("free some, or have the quota raised to %d", a.used+needed)
		if workers[name] > 0 {
			remedy += fmt.Sprintf(", or lower compute's replicas or type, which take %d", workers[name])
		}
		findings = append(findings, failed(remedy, "quota %s: the cluster needs %d more, and the project uses %d of %d", name, needed, a.used, a.limit))
	}
	if err != nil {
		findings = append(findings, warned("compare \"openstack quota show\" with the plan", "not every quota could be read: %v", err))
	}
	return findings, nil
}

// demand leaves out what an earlier run made, since that is counted as used.
// Workers are made while the bootstrap machine still runs.
func (k *checker) demand(h *observation, flavors []flavor) (own, workers demand) {
	own, workers = demand{}, demand{}
	owned := filter(h.servers, k.ownsServer)
	for _, v := range append([]cluster.Server{k.o.Bootstrap}, k.o.ControlPlane...) {
		if !slices.ContainsFunc(owned, func(s server) bool { return s.Name == v.Name }) {
			own.addServers(1, v, flavors)
		}
		if !slices.ContainsFunc(h.volumes, func(f volume) bool { return f.Name == v.Name && k.isOwnRoot(f) }) {
			own.addVolumes(1, v)
		}
		made := filter(h.ports, func(p object) bool { return belongsTo(v.Name, p.Name) })
		own[quotaPorts] += max(0, 1+len(v.ExtraNetworkIDs)-len(made))
	}
	for _, set := range k.o.Workers {
		n := max(0, set.Replicas-len(filter(owned, func(s server) bool { return belongsTo(set.Name, s.Name) })))
		workers.addServers(n, set.Server, flavors)
		workers.addVolumes(n, set.Server)
		workers[quotaPorts] += n * (1 + len(set.ExtraNetworkIDs))
	}
	for _, g := range k.o.ServerGroups {
		if !slices.ContainsFunc(h.serverGroups, func(f serverGroup) bool { return f.Name == g.Name }) {
			own[quotaServerGroups]++
		}
	}
	k.addNetworkDemand(own, h)
	return own, workers
}

func (d demand) addServers(n int, v cluster.Server, flavors []flavor) {
	d[quotaInstances] += n
	if f := findFlavor(flavors, v.Flavor); f != nil {
		d[quotaCores] += n * f.CPUs
		d[quotaRAM] += n * f.RAMMiB
	}
}

func (d demand) addVolumes(n int, v cluster.Server) {
	if v.RootVolume != nil {
		d[quotaVolumes] += n
		d[quotaGigabytes] += n * v.RootVolume.SizeGiB
	}
}

func (k *checker) addNetworkDemand(d demand, h *observation) {
	need := func(label string, present []object, quotas ...string) {
		if label != "" && !slices.Contains(mapped(present, object.label), label) {
			for _, quota := range quotas {
				d[quota]++
			}
		}
	}
	// The subnet's DHCP port and the router's interface count as the project's.
	if n := k.o.Network; !n.Existing {
		need(n.Name, h.networks, quotaNetworks)
		need(n.SubnetName, h.subnets, quotaSubnets, quotaPorts)
		need(n.Router, h.routers, quotaRouters, quotaPorts)
	}
	need(k.o.BootstrapFloatingIP, h.floatingIPs, quotaFloatingIPs)
	for _, vip := range k.o.VIPPorts {
		need(vip.Name, h.ports, quotaPorts)
	}
	standInIDs := lo.Associate(k.o.SecurityGroups, func(g cluster.SecurityGroup) (string, string) { return g.Name, g.Name })
	for _, g := range k.o.SecurityGroups {
		need(g.Name, h.securityGroups, quotaGroups)
		rules := defaultRules + len(neutronRules(g, standInIDs))
		if made := first(h.securityGroups, func(o object) bool { return o.Name == g.Name }); made != nil {
			rules -= len(made.Rules)
		}
		d[quotaRules] += max(0, rules)
	}
}

// allowances returns the quotas that could be read, and why the others could not.
func (s *Session) allowances(ctx context.Context, withVolumes bool) (map[string]allowance, error) {
	var compute, network, storage map[string]allowance
	errs := allOf(func() error {
		limits, err := computelimits.Get(ctx, s.compute, nil).Extract()
		if err != nil {
			return fmt.Errorf("compute: %w", err)
		}
		l := limits.Absolute
		compute = map[string]allowance{
			quotaInstances:    {l.TotalInstancesUsed, l.MaxTotalInstances},
			quotaCores:        {l.TotalCoresUsed, l.MaxTotalCores},
			quotaRAM:          {l.TotalRAMUsed, l.MaxTotalRAMSize},
			quotaServerGroups: {l.TotalServerGroupsUsed, l.MaxServerGroups},
		}
		return nil
	}, func() error {
		q, err := quotas.GetDetail(ctx, s.network, s.project.ID).Extract()
		if err != nil {
			return fmt.Errorf("network: %w", err)
		}
		of := func(d quotas.QuotaDetail) allowance { return allowance{d.Used + d.Reserved, d.Limit} }
		network = map[string]allowance{
			quotaNetworks: of(q.Network), quotaSubnets: of(q.Subnet), quotaRouters: of(q.Router), quotaPorts: of(q.Port),
			quotaFloatingIPs: of(q.FloatingIP), quotaGroups: of(q.SecurityGroup), quotaRules: of(q.SecurityGroupRule),
		}
		return nil
	}, func() error {
		if !withVolumes || s.volume == nil {
			return nil
		}
		limits, err := volumelimits.Get(ctx, s.volume).Extract()
		if err != nil {
			return fmt.Errorf("block storage: %w", err)
		}
		l := limits.Absolute
		storage = map[string]allowance{
			quotaVolumes:   {l.TotalVolumesUsed, l.MaxTotalVolumes},
			quotaGigabytes: {l.TotalGigabytesUsed, l.MaxTotalVolumeGigabytes},
		}
		return nil
	})
	return lo.Assign(compute, network, storage), errors.Join(errs...)
}
