package cluster

import (
	"cmp"
	"slices"
	"strings"

	"provisioner/internal/assets"
	"provisioner/internal/document"
)

// A target group's name, ID-aint, has at most 32 characters.
const maxAWSInfraID = 27

// partition is a group of regions with its own accounts and service names.
type partition struct{ regionPrefix, name, ec2Service string }

func partitionOf(region string) partition {
	for _, p := range []partition{
		{"cn-", "aws-cn", "ec2.amazonaws.com.cn"},
		{"us-gov-", "aws-us-gov", "ec2.amazonaws.com"},
		{"us-iso-", "aws-iso", "ec2.c2s.ic.gov"},
		{"us-isob-", "aws-iso-b", "ec2.sc2s.sgov.gov"},
		{"eu-isoe-", "aws-iso-e", "ec2.cloud.adc-e.uk"},
		{"us-isof-", "aws-iso-f", "ec2.csp.hci.ic.gov"},
		{"eusc-", "aws-eusc", "ec2.amazonaws.com"},
	} {
		if strings.HasPrefix(region, p.regionPrefix) {
			return p
		}
	}
	return partition{name: "aws", ec2Service: "ec2.amazonaws.com"}
}

func (b *builder) describeAWS() {
	platform := b.config.Platform.AWS
	b.checkAWSNames()
	b.HostedZoneRole = cmp.Or(platform.HostedZoneRole, b.HostedZoneRole)
	for _, endpoint := range platform.ServiceEndpoints {
		b.addEndpoint(endpoint.Name, endpoint.URL)
	}

	var machines []awsMachine
	for _, m := range slices.Concat(b.masters, b.workers) {
		decoded := awsMachine{machine: m}
		m.decode(&decoded.spec)
		machines = append(machines, decoded)
	}
	b.Generation = b.awsGeneration(machines)
	b.AWS = &AWS{
		Partition:       partitionOf(b.Region).name,
		UserTags:        platform.UserTags,
		BootstrapBucket: strings.ToLower(b.byGeneration(b.name("bootstrap"), "openshift-bootstrap-data-"+b.InfraID)),
		Workers:         []WorkerSet{},
	}
	b.describeVPC()
	b.AWS.SecurityGroups = b.awsGroups()
	b.AWS.LoadBalancers = b.loadBalancers()
	b.describeDNS()
	b.describeInstances(machines)
	b.describeProfiles()
	b.describeSubnets()
}

func (b *builder) checkAWSNames() {
	if len(b.InfraID) > maxAWSInfraID {
		b.report(document.Error, assets.MetadataFile, "infraID has %d characters, and load balancer names leave room for %d", len(b.InfraID), maxAWSInfraID)
	}
	for _, prefix := range []string{"internal-", "sg-"} {
		if strings.HasPrefix(b.InfraID, prefix) {
			b.config.Source.Errorf("metadata.name", "the cluster's resources would be named %s..., which AWS reserves", prefix)
		}
	}
}

func (d *Description) byGeneration(upTo415, from416 string) string {
	if d.Generation == UpTo415 {
		return upTo415
	}
	return from416
}

// awsGeneration goes by what the machines look up. Early 4.16 lists both sets of
// names and needs only one to exist, so any new name decides.
func (b *builder) awsGeneration(machines []awsMachine) Generation {
	looksUp := func(suffixes ...string) bool {
		return slices.ContainsFunc(machines, func(m awsMachine) bool {
			return slices.ContainsFunc(m.spec.SecurityGroups, func(group awsReference) bool {
				return slices.ContainsFunc(suffixes, func(suffix string) bool { return group.matches(b.name(suffix)) })
			})
		})
	}
	switch {
	case b.preview || looksUp(nodeGroup, lbGroup, controlPlaneGroup):
		return From416
	case looksUp(oldMasterGroup, oldWorkerGroup):
		return UpTo415
	}
	// With no machines left in the assets, the tag that 4.16 began to destroy by tells.
	for _, filter := range b.assets.Metadata.AWS.Identifier {
		if _, found := filter["sigs.k8s.io/cluster-api-provider-aws/cluster/"+b.InfraID]; found {
			return From416
		}
	}
	return UpTo415
}

func (b *builder) loadBalancers() []LoadBalancer {
	listener := func(port int, targetGroup, healthPath string) Listener {
		return Listener{Port: port, TargetGroup: b.name(targetGroup), HealthPath: healthPath, HealthInterval: 10, HealthThreshold: 2}
	}
	var groups []string
	if b.Generation == From416 {
		groups = []string{b.name(apiLBGroup)}
	}
	balancers := []LoadBalancer{{
		Name: b.name("int"), Internal: true, SubnetRole: SubnetInternalLB, SecurityGroups: groups,
		Listeners: []Listener{listener(apiPort, "aint", "/readyz"), listener(machineConfigPort, "sint", "/healthz")},
	}}
	if b.External {
		balancers = append(balancers, LoadBalancer{
			Name: b.name("ext"), SubnetRole: SubnetExternalLB, SecurityGroups: groups,
			Listeners: []Listener{listener(apiPort, "aext", "/readyz")},
		})
	}
	return balancers
}

// describeDNS follows the DNS manifest, by which the ingress operator finds the zones.
func (b *builder) describeDNS() {
	dns := DNS{
		PrivateZoneID: b.config.Platform.AWS.HostedZone,
		CNAME:         b.AWS.Partition == "aws-us-gov" || b.Region == "us-iso-east-1",
		Records: []Record{
			{Name: "api." + b.Domain, LoadBalancer: b.name("int")},
			{Name: "api-int." + b.Domain, LoadBalancer: b.name("int")},
		},
	}
	for _, manifest := range b.objects("DNS") {
		zoneID := func(zone string) string { return strings.TrimPrefix(manifest.Text("spec", zone, "id"), "/hostedzone/") }
		dns.PrivateZoneID = cmp.Or(zoneID("privateZone"), dns.PrivateZoneID)
		if zoneID("privateZone") != "" && !b.AWS.VPC.Existing {
			manifest.Errorf("spec.privateZone.id", "an existing zone needs existing subnets")
		}
		if name := manifest.Text("spec", "privateZone", "tags", "Name"); name != "" && name != b.name("int") {
			manifest.Errorf("spec.privateZone.tags.Name", "it looks up the zone %q, which is not built for this cluster", name)
		}
		if b.External {
			dns.PublicZoneID = zoneID("publicZone")
		}
	}
	if dns.PrivateZoneID == "" {
		dns.PrivateZoneTag = b.name("int")
	}
	if b.External {
		dns.Records = append(dns.Records, Record{Name: "api." + b.Domain, Public: true, LoadBalancer: b.name("ext")})
	}
	b.AWS.DNS = dns
}
