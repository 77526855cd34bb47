package openstack

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/preflight"
)

type flavor struct {
	ID, Name string
	CPUs     int `json:"vcpus"`
	RAMMiB   int `json:"ram"`
	DiskGiB  int `json:"disk"`
}

func (s *Session) flavors(ctx context.Context) ([]flavor, error) {
	return list[flavor](ctx, s.compute, "flavors/detail", "flavors", nil)
}

func findFlavor(all []flavor, name string) *flavor {
	return first(all, func(f flavor) bool { return f.Name == name || f.ID == name })
}

func (k *checker) checkFlavors(ctx context.Context) (findings []preflight.Finding, _ error) {
	all, err := k.allFlavors(ctx)
	if err != nil {
		return nil, err
	}
	judge := func(v cluster.Server, pool string, least flavor) {
		remedy := "choose another in " + pool + ".platform.openstack.type" + remake
		switch f := findFlavor(all, v.Flavor); {
		case f == nil:
			findings = append(findings, failed(remedy, "there is no flavor %q; the project has %q",
				v.Flavor, distinctValues(all, func(f flavor) string { return f.Name })))
		case f.CPUs < least.CPUs || f.RAMMiB < least.RAMMiB:
			findings = append(findings, failed(remedy, "flavor %s has %d vCPUs and %d MiB, and %s needs %d and %d",
				f.Name, f.CPUs, f.RAMMiB, pool, least.CPUs, least.RAMMiB))
		case v.RootVolume == nil && f.DiskGiB < least.DiskGiB:
			findings = append(findings, failed("set rootVolume, or "+remedy, "flavor %s has a disk of %d GiB, and %s needs %d",
				f.Name, f.DiskGiB, pool, least.DiskGiB))
		}
	}
	for _, v := range append([]cluster.Server{k.o.Bootstrap}, k.o.ControlPlane...) {
		judge(v, "controlPlane", flavor{CPUs: 4, RAMMiB: 16 << 10, DiskGiB: 25})
	}
	for _, set := range filter(k.o.Workers, func(s cluster.ServerSet) bool { return s.Replicas > 0 }) {
		judge(set.Server, "compute", flavor{CPUs: 2, RAMMiB: 8 << 10, DiskGiB: 25})
	}
	return lo.Uniq(findings), nil
}

func (k *checker) rootVolumes() []*cluster.RootVolume {
	return lo.Compact(mapped(allServers(k.o), func(v *cluster.Server) *cluster.RootVolume { return v.RootVolume }))
}

func (k *checker) checkZones(ctx context.Context) (findings []preflight.Finding, _ error) {
	for _, service := range []struct {
		name, field string
		client      *gophercloud.ServiceClient
		wanted      []string
	}{
		{"compute", "zones", k.compute, distinctValues(allServers(k.o), func(v *cluster.Server) string { return v.Zone })},
		{"volume", "rootVolume.zones", k.volume, distinctValues(k.rootVolumes(), func(v *cluster.RootVolume) string { return v.Zone })},
	} {
		if len(service.wanted) == 0 || service.client == nil {
			continue
		}
		_, available, err := zones(ctx, service.client)
		if err != nil {
			return findings, err
		}
		for _, zone := range lo.Without(service.wanted, available...) {
			findings = append(findings, failed("correct the pool's "+service.field+remake,
				"the %s zone %q is not available; the cloud has %q", service.name, zone, available))
		}
	}
	return findings, nil
}

func (k *checker) checkVolumeTypes(ctx context.Context) (findings []preflight.Finding, _ error) {
	if len(k.rootVolumes()) == 0 {
		return nil, nil
	}
	if k.volume == nil {
		return []preflight.Finding{failed("remove rootVolume"+remake, "the machines have root volumes, and the cloud has no block storage service")}, nil
	}
	type volumeType struct{ ID, Name string }
	all, err := list[volumeType](ctx, k.volume, "types", "volume_types", nil)
	if err != nil {
		return nil, err
	}
	for _, name := range distinctValues(k.rootVolumes(), func(v *cluster.RootVolume) string { return v.Type }) {
		if !slices.ContainsFunc(all, func(t volumeType) bool { return t.Name == name || t.ID == name }) {
			findings = append(findings, failed("correct the pool's rootVolume.types"+remake,
				"there is no volume type %q; the project has %q", name, distinctValues(all, func(t volumeType) string { return t.Name })))
		}
	}
	return findings, nil
}
