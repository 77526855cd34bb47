package cluster

import (
	"net/netip"
	"slices"

	"provisioner/internal/installconfig"
)

// The addresses below this host number are left for the gateway and the VIPs.
const firstPoolHost = 10

func (b *builder) describeOpenStack() {
	platform := b.config.Platform.OpenStack
	b.OpenStack = &OpenStack{
		Tag:             "openshiftClusterID=" + b.InfraID,
		ExternalNetwork: platform.ExternalNetwork,
		IgnitionImage:   b.name("ignition"),
		VIPPorts:        []VIPPort{},
		Workers:         []ServerSet{},
	}
	if platform.ExternalNetwork != "" {
		b.OpenStack.BootstrapFloatingIP = b.name("bootstrap", "fip")
	}
	if !platform.UserManagedLoadBalancer() {
		b.OpenStack.VIPPorts = []VIPPort{
			{Name: b.name("api", "port"), Address: platform.APIVIPs[0], SecurityGroup: b.name(master), FloatingIP: platform.APIFloatingIP},
			{Name: b.name("ingress", "port"), Address: platform.IngressVIPs[0], SecurityGroup: b.name(worker), FloatingIP: platform.IngressFloatingIP},
		}
	}

	var machines []openStackMachine
	for _, m := range slices.Concat(b.masters, b.workers) {
		decoded := openStackMachine{machine: m}
		m.decode(&decoded.spec)
		machines = append(machines, decoded)
	}
	b.Generation = b.openStackGeneration(machines)
	b.describeNetwork()
	b.OpenStack.SecurityGroups = b.openStackGroups(b.mastersSchedulable())
	b.describeServers(machines)
}

// openStackGeneration changes no name: a subnet with both the old name and the
// tag is found by either generation.
func (b *builder) openStackGeneration(machines []openStackMachine) Generation {
	for _, m := range machines {
		for _, network := range m.spec.Networks {
			for _, subnet := range network.Subnets {
				if subnet.Filter.Name == b.name("nodes") {
					return UpTo415
				}
			}
		}
	}
	return From416
}

func (b *builder) describeNetwork() {
	platform, cidr := b.config.Platform.OpenStack, b.MachineNetworks[0]
	if port := platform.ControlPlanePort; len(port.FixedIPs) > 0 {
		subnet := port.FixedIPs[0].Subnet
		b.OpenStack.Network = Network{
			Existing: true, ID: port.Network.ID, Name: port.Network.Name, SubnetID: subnet.ID, SubnetName: subnet.Name, CIDR: cidr,
		}
		return
	}
	network := Network{Name: b.name("openshift"), SubnetName: b.name("nodes"), CIDR: cidr, Nameservers: platform.ExternalDNS}
	if platform.ExternalNetwork != "" {
		network.Router = b.name("external-router")
	}
	if cidr.Addr().Is4() {
		var size int
		network.PoolStart, network.PoolEnd, size = allocationPool(cidr, slices.Concat(platform.APIVIPs, platform.IngressVIPs))
		// The bootstrap machine and Neutron's DHCP or metadata port take one each.
		if needed := *b.pool(master).Replicas + *b.pool(worker).Replicas + 2; size < needed {
			b.config.Source.Errorf(b.config.MachineNetworkPath(), "%s leaves %d addresses for machines, and the cluster needs %d", cidr, size, needed)
		}
	}
	b.OpenStack.Network = network
}

// allocationPool returns the longest run of host addresses that holds no VIP.
func allocationPool(network netip.Prefix, vips []netip.Addr) (start, end netip.Addr, size int) {
	base, broadcast := network.Masked().Addr(), 1<<(32-network.Bits())-1
	bounds := []int{broadcast}
	for _, vip := range vips {
		if network.Contains(vip) {
			bounds = append(bounds, hostNumber(vip, broadcast))
		}
	}
	slices.Sort(bounds)
	from := firstPoolHost
	for _, bound := range bounds {
		if bound-from > size {
			start, end, size = offset(base, from), offset(base, bound-1), bound-from
		}
		from = max(from, bound+1)
	}
	return start, end, size
}

func hostNumber(address netip.Addr, hostMask int) int {
	number := 0
	for _, octet := range address.As4() {
		number = number<<8 | int(octet)
	}
	return number & hostMask
}

// mastersSchedulable reports whether the router may run on the control plane.
func (b *builder) mastersSchedulable() bool {
	if schedulers := b.objects("Scheduler"); len(schedulers) > 0 {
		var schedulable bool
		schedulers[0].Decode(&schedulable, "spec", "mastersSchedulable")
		return schedulable
	}
	return *b.pool(worker).Replicas == 0
}

func (d *Description) openStackGroups(mastersSchedulable bool) []SecurityGroup {
	common := slices.Concat(
		icmp().from(anywhere()),
		ssh().and(kubelet(), betweenNodes(), nodePorts(), protocol("VRRP", "112")).from(d.MachineNetworks),
	)
	router := slices.Concat(
		tcp("Ingress HTTP", 80, 80).and(tcp("Ingress HTTPS", 443, 443)).from(anywhere()),
		tcp("Router health", 1936, 1936).from(d.MachineNetworks),
	)
	masters := slices.Concat(
		common,
		api().and(udp("Kubernetes API", apiPort, apiPort)).from(anywhere()),
		machineConfig().and(etcd(), controlPlaneServices(), tcp("DNS", 53, 53), udp("DNS", 53, 53)).from(d.MachineNetworks),
	)
	if mastersSchedulable {
		masters = append(masters, router...)
	}
	return []SecurityGroup{
		{Name: d.name(master), Rules: masters},
		{Name: d.name(worker), Rules: slices.Concat(common, router)},
		d.bootstrapGroup(d.name("bootstrap"), d.OpenStack.BootstrapFloatingIP != ""),
	}
}

// imageFromPool returns the name of the image that a machine without a manifest boots.
func (b *builder) imageFromPool() string {
	if image := b.imageSource(); image != "" && !installconfig.IsImageURL(image) {
		return image
	}
	return b.name("rhcos")
}
