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

// Neutron gives a new group an egress rule for each IP version.
const defaultRules = 2

// allowance is one quota. A negative limit is none.
type allowance struct{ used, limit int }

// demand is what is still to be made, by the quota's name in "openstack quota set".
type demand map[string]int

func (k *checker) checkQuotas(ctx context.Context) (findings []preflight.Finding, _ error) {
	var h *observation
	var flavors []flavor
	if err := parallel.Run(ctx, parallel.Into(&h, k.existing), parallel.Into(&flavors, k.allFlavors)); err != nil {
		return nil, err
	}
	own, workers := k.demand(h, flavors)
	if record, candidates, err := k.recordGroups(ctx); err != nil {
		return nil, err
	} else if record == nil && len(candidates) == 0 {
		own["secgroups"]++
		own["secgroup-rules"] += defaultRules
	}
	allowances, err := k.allowances(ctx, own["volumes"]+workers["volumes"] > 0)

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
		own["ports"] += max(0, 1+len(v.ExtraNetworkIDs)-len(made))
	}
	for _, set := range k.o.Workers {
		n := max(0, set.Replicas-len(filter(owned, func(s server) bool { return belongsTo(set.Name, s.Name) })))
		workers.addServers(n, set.Server, flavors)
		workers.addVolumes(n, set.Server)
		workers["ports"] += n * (1 + len(set.ExtraNetworkIDs))
	}
	for _, g := range k.o.ServerGroups {
		if !slices.ContainsFunc(h.serverGroups, func(f serverGroup) bool { return f.Name == g.Name }) {
			own["server-groups"]++
		}
	}
	k.addNetworkDemand(own, h)
	return own, workers
}

func (d demand) addServers(n int, v cluster.Server, flavors []flavor) {
	d["instances"] += n
	if f := findFlavor(flavors, v.Flavor); f != nil {
		d["cores"] += n * f.CPUs
		d["ram"] += n * f.RAMMiB
	}
}

func (d demand) addVolumes(n int, v cluster.Server) {
	if v.RootVolume != nil {
		d["volumes"] += n
		d["gigabytes"] += n * v.RootVolume.SizeGiB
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
		need(n.Name, h.networks, "networks")
		need(n.SubnetName, h.subnets, "subnets", "ports")
		need(n.Router, h.routers, "routers", "ports")
	}
	need(k.o.BootstrapFloatingIP, h.floatingIPs, "floating-ips")
	for _, vip := range k.o.VIPPorts {
		need(vip.Name, h.ports, "ports")
	}
	standInIDs := lo.Associate(k.o.SecurityGroups, func(g cluster.SecurityGroup) (string, string) { return g.Name, g.Name })
	for _, g := range k.o.SecurityGroups {
		need(g.Name, h.securityGroups, "secgroups")
		rules := defaultRules + len(neutronRules(g, standInIDs))
		if made := first(h.securityGroups, func(o object) bool { return o.Name == g.Name }); made != nil {
			rules -= len(made.Rules)
		}
		d["secgroup-rules"] += max(0, rules)
	}
}

// allowances returns the quotas that could be read, and why the others could not.
func (s *Session) allowances(ctx context.Context, withVolumes bool) (all map[string]allowance, failures error) {
	all = map[string]allowance{}
	read := func(service string, err error) bool {
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", service, err))
		}
		return err == nil
	}
	if limits, err := computelimits.Get(ctx, s.compute, nil).Extract(); read("compute", err) {
		l := limits.Absolute
		all["instances"] = allowance{l.TotalInstancesUsed, l.MaxTotalInstances}
		all["cores"] = allowance{l.TotalCoresUsed, l.MaxTotalCores}
		all["ram"] = allowance{l.TotalRAMUsed, l.MaxTotalRAMSize}
		all["server-groups"] = allowance{l.TotalServerGroupsUsed, l.MaxServerGroups}
	}
	if q, err := quotas.GetDetail(ctx, s.network, s.project.ID).Extract(); read("network", err) {
		for name, d := range map[string]quotas.QuotaDetail{
			"networks": q.Network, "subnets": q.Subnet, "routers": q.Router, "ports": q.Port,
			"floating-ips": q.FloatingIP, "secgroups": q.SecurityGroup, "secgroup-rules": q.SecurityGroupRule,
		} {
			all[name] = allowance{d.Used + d.Reserved, d.Limit}
		}
	}
	if withVolumes && s.volume != nil {
		if limits, err := volumelimits.Get(ctx, s.volume).Extract(); read("block storage", err) {
			all["volumes"] = allowance{limits.Absolute.TotalVolumesUsed, limits.Absolute.MaxTotalVolumes}
			all["gigabytes"] = allowance{limits.Absolute.TotalGigabytesUsed, limits.Absolute.MaxTotalVolumeGigabytes}
		}
	}
	return all, failures
}
