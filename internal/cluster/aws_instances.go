package cluster

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"provisioner/internal/assets"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
)

func (b *builder) describeInstances(machines []awsMachine) {
	for _, m := range machines {
		if instance := b.instanceOf(m); m.role == master {
			b.AWS.ControlPlane = append(b.AWS.ControlPlane, instance)
		} else {
			b.AWS.Workers = append(b.AWS.Workers, WorkerSet{Instance: instance, Replicas: m.replicas})
		}
	}
	// People who bring their own infrastructure are told to remove the Machines.
	if len(b.masters) == 0 {
		pool := b.pool(master)
		for i := range *pool.Replicas {
			b.AWS.ControlPlane = append(b.AWS.ControlPlane, b.instanceFromPool(master, strconv.Itoa(i), inTurn(pool.Platform.AWS.Zones, i)))
		}
	}
	if b.preview {
		b.previewWorkerSets()
	}
	b.describeBootstrapInstance()
}

func (b *builder) previewWorkerSets() {
	pool := b.pool(worker)
	zones := pool.Platform.AWS.Zones
	if len(zones) == 0 {
		zones = []string{""}
	}
	for i, zone := range zones {
		b.AWS.Workers = append(b.AWS.Workers, WorkerSet{
			Instance: b.instanceFromPool(worker, cmp.Or(zone, "ZONE"), zone), Replicas: share(*pool.Replicas, i, len(zones)),
		})
	}
}

// describeBootstrapInstance leaves the place open: it follows from the subnets.
func (b *builder) describeBootstrapInstance() {
	bootstrap := b.AWS.ControlPlane[0]
	bootstrap.Name = b.name("bootstrap")
	bootstrap.SecurityGroups = append(slices.Clone(bootstrap.SecurityGroups), b.name(bootstrapSSHGroup))
	bootstrap.PublicIP = b.External
	bootstrap.Zone, bootstrap.Subnet = "", ""
	b.AWS.Bootstrap = bootstrap
}

func ec2Architecture(pool installconfig.Pool) string {
	if pool.Architecture == "arm64" {
		return "arm64"
	}
	return "x86_64"
}

func (b *builder) instanceFromPool(role, suffix, zone string) Instance {
	pool := b.pool(role)
	settings := pool.Platform.AWS
	family, size := "m6i", "xlarge"
	if pool.Architecture == "arm64" {
		family = "m6g"
	}
	if role == master && *pool.Replicas == 1 {
		size = "2xlarge"
	}
	instance := Instance{
		Name: b.name(role, suffix), Zone: zone, Type: cmp.Or(settings.Type, family+"."+size),
		Architecture: ec2Architecture(pool), AMI: settings.AMIID, Profile: b.poolProfile(role),
		SecurityGroups: b.awsGroupsOf(role), ExtraGroupIDs: settings.AdditionalSecurityGroupIDs,
		RequireIMDSv2: settings.MetadataService.Authentication == "Required", Disk: diskOf(settings.RootVolume),
	}
	if instance.AMI == "" && !b.preview {
		instance.AMI = b.useReleaseAMI(role)
	}
	return instance
}

func diskOf(v installconfig.EBSVolume) Disk {
	return Disk{SizeGiB: v.Size, Type: v.Type, IOPS: v.IOPS, Throughput: v.Throughput, KMSKeyARN: v.KMSKeyARN}
}

// useReleaseAMI returns the release's AMI, or "" if a copy of it is to be made.
func (b *builder) useReleaseAMI(role string) string {
	image := b.releaseImage().ControlPlane
	if role == worker {
		image = cmp.Or(b.releaseImage().Compute, image)
	}
	id, region, elsewhere := strings.Cut(image, ",")
	wanted := ImageCopy{Name: b.name("ami", b.Region), SourceID: id, SourceRegion: region}
	switch {
	case image == "":
		b.report(document.Error, assets.StateFile, "it is missing or names no image, and only it says which AMI the release uses; restore it, or set amiID and generate the assets again")
	case !elsewhere:
		return id
	case b.AWS.ImageCopy != nil && *b.AWS.ImageCopy != wanted:
		b.report(document.Error, assets.StateFile, "the pools need copies of two AMIs under one name; set amiID for the workers and generate the assets again")
	default:
		b.AWS.ImageCopy = &wanted
	}
	return ""
}

func (b *builder) instanceOf(m awsMachine) Instance {
	spec := m.spec
	instance := Instance{
		Name: m.name, Zone: spec.Placement.AvailabilityZone, Subnet: b.lookUpSubnet(m), Type: spec.InstanceType,
		Architecture: ec2Architecture(b.pool(m.role)), AMI: b.lookUpAMI(m), Profile: spec.IAMInstanceProfile.ID,
		PublicIP: bool(spec.PublicIP), RequireIMDSv2: spec.MetadataServiceOptions.Authentication == "Required", Disk: m.disk(),
	}
	if arn := spec.IAMInstanceProfile.ARN; instance.Profile == "" && arn != "" {
		instance.Profile = path.Base(arn)
	}
	instance.SecurityGroups, instance.ExtraGroupIDs = b.lookUpGroups(m)
	m.require("instanceType", instance.Type)
	m.require("iamInstanceProfile.id", instance.Profile)
	if region := spec.Placement.Region; region != "" && region != b.Region {
		m.errorf("placement.region", "it is %q, but the cluster is in %s", region, b.Region)
	}
	if instance.Zone != "" && !strings.HasPrefix(instance.Zone, b.Region) {
		m.errorf("placement.availabilityZone", "%.60q is not a zone of %s", instance.Zone, b.Region)
	}
	if mode := spec.MetadataServiceOptions.Authentication; !slices.Contains([]string{"", "Optional", "Required"}, mode) {
		m.errorf("metadataServiceOptions.authentication", "it must be Optional or Required, not %.60q", mode)
	}
	// The Machine API registers a machine with further load balancers itself.
	for i, balancer := range spec.LoadBalancers {
		if !slices.ContainsFunc(b.AWS.LoadBalancers, func(built LoadBalancer) bool { return built.Name == balancer.Name }) {
			m.source.Warnf(m.path(document.Index("loadBalancers", i)), "the load balancer %q is not built, and the Machine fails until it exists", balancer.Name)
		}
	}
	return instance
}

func (b *builder) lookUpAMI(m awsMachine) string {
	switch reference := m.spec.AMI; {
	case reference.ID != "":
		return reference.ID
	case reference.matches(b.name("ami", b.Region)):
		if id := b.useReleaseAMI(m.role); id != "" {
			m.errorf("ami", "it looks up a copy of the release's AMI, but %s names %s as one that needs no copy", assets.StateFile, id)
		}
	case len(reference.Filters) > 0 || reference.ARN != "":
		m.refuse("ami", "an image found by filter or ARN")
	default:
		m.require("ami.id", "")
	}
	return ""
}

func (m awsMachine) disk() Disk {
	var volume installconfig.EBSVolume
	rootPath := ""
	for i, device := range m.spec.BlockDevices {
		at, ebs := document.Index("blockDevices", i), device.EBS
		if device.DeviceName != "" || rootPath != "" {
			m.refuse(at, "a further disk")
			continue
		}
		rootPath = at + ".ebs."
		volume = installconfig.EBSVolume{
			Size: ebs.VolumeSize, Type: ebs.VolumeType, IOPS: ebs.IOPS,
			Throughput: cmp.Or(ebs.ThroughputMiB, ebs.Throughput), KMSKeyARN: cmp.Or(ebs.KMSKey.ARN, ebs.KMSKey.ID),
		}
		if ebs.Encrypted != nil && !*ebs.Encrypted {
			m.refuse(rootPath+"encrypted", "an unencrypted disk")
		}
		if len(ebs.KMSKey.Filters) > 0 {
			m.refuse(rootPath+"kmsKey", "a key found by filter")
		}
	}
	volume = volume.WithDefaults()
	if m.role == master {
		renamed := map[string]string{"size": "volumeSize", "type": "volumeType"}
		for field, message := range volume.Faults() {
			m.errorf(rootPath+cmp.Or(renamed[field], field), "%s", message)
		}
	}
	return diskOf(volume)
}
