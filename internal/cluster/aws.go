package cluster

import (
	"cmp"
	"net/netip"
	"slices"
)

// AWS is the part of a description that only AWS has.
type AWS struct {
	Partition string            `json:"partition"`
	UserTags  map[string]string `json:"userTags,omitempty"`

	VPC            VPC             `json:"vpc"`
	Subnets        []Subnet        `json:"subnets"`
	SecurityGroups []SecurityGroup `json:"securityGroups"`
	LoadBalancers  []LoadBalancer  `json:"loadBalancers"`
	Profiles       []Profile       `json:"profiles"`
	DNS            DNS             `json:"dns"`
	ImageCopy      *ImageCopy      `json:"imageCopy,omitempty"`
	// BootstrapBucket holds bootstrap.ign until bootstrap is complete.
	BootstrapBucket string `json:"bootstrapBucket"`

	Bootstrap    Instance   `json:"bootstrap"`
	ControlPlane []Instance `json:"controlPlane"`
	// Workers has one entry for each MachineSet. The cluster makes them.
	Workers []WorkerSet `json:"workers"`
}

// VPC is the cluster's network. A new one gets an internet gateway, an S3
// gateway endpoint, and a NAT gateway in each public subnet.
type VPC struct {
	Existing bool `json:"existing"`
	// ID is resolved, for an existing VPC.
	ID   string       `json:"id,omitempty"`
	Name string       `json:"name,omitempty"`
	CIDR netip.Prefix `json:"cidr"`
}

// SubnetRole is a use of a subnet, spelled as in install-config.
type SubnetRole string

// The roles of subnets.
const (
	SubnetNode       SubnetRole = "ClusterNode"
	SubnetBootstrap  SubnetRole = "BootstrapNode"
	SubnetIngressLB  SubnetRole = "IngressControllerLB"
	SubnetInternalLB SubnetRole = "ControlPlaneInternalLB"
	SubnetExternalLB SubnetRole = "ControlPlaneExternalLB"
)

// Subnet has a Name if it is to be made and an ID if it exists. The zone, CIDR,
// publicness and unstated roles of an existing one are resolved.
type Subnet struct {
	ID     string       `json:"id,omitempty"`
	Name   string       `json:"name,omitempty"`
	Zone   string       `json:"zone,omitempty"`
	CIDR   netip.Prefix `json:"cidr,omitzero"`
	Public bool         `json:"public"`
	Roles  []SubnetRole `json:"roles,omitempty"`
}

// Key is how machines refer to the subnet.
func (s Subnet) Key() string { return cmp.Or(s.ID, s.Name) }

// SubnetsFor returns the subnets that have a role.
func (a *AWS) SubnetsFor(role SubnetRole) []Subnet {
	return slices.DeleteFunc(slices.Clone(a.Subnets), func(s Subnet) bool { return !slices.Contains(s.Roles, role) })
}

// LoadBalancer is a cross-zone NLB whose targets are the bootstrap and
// control-plane machines, without client IP preservation.
type LoadBalancer struct {
	Name       string     `json:"name"`
	Internal   bool       `json:"internal"`
	SubnetRole SubnetRole `json:"subnetRole"`
	// SecurityGroups is empty for assets up to 4.15.
	SecurityGroups []string   `json:"securityGroups,omitempty"`
	Listeners      []Listener `json:"listeners"`
}

// Listener forwards a TCP port and checks it over HTTPS.
type Listener struct {
	Port            int    `json:"port"`
	TargetGroup     string `json:"targetGroup"`
	HealthPath      string `json:"healthPath"`
	HealthInterval  int    `json:"healthIntervalSeconds"`
	HealthThreshold int    `json:"healthThreshold"`
}

// Profile is an instance profile with its role. With Existing, nothing is
// made; with ExistingRole, only the profile is.
type Profile struct {
	Name         string `json:"name"`
	Existing     bool   `json:"existing,omitempty"`
	Role         string `json:"role,omitempty"`
	ExistingRole bool   `json:"existingRole,omitempty"`
	// TrustedService may assume the role; Actions make up its inline policy.
	TrustedService string   `json:"trustedService,omitempty"`
	Policy         string   `json:"policy,omitempty"`
	Actions        []string `json:"actions,omitempty"`
}

// DNS is the cluster's zones and API records.
type DNS struct {
	// PrivateZoneID is set for an existing zone. Otherwise one is made for the
	// cluster's domain, with PrivateZoneTag as its Name tag.
	PrivateZoneID  string `json:"privateZoneID,omitempty"`
	PrivateZoneTag string `json:"privateZoneTag,omitempty"`
	// PublicZoneID comes from the assets, or else is resolved.
	PublicZoneID string `json:"publicZoneID,omitempty"`
	// CNAME is set where alias records are not available.
	CNAME   bool     `json:"cname,omitempty"`
	Records []Record `json:"records"`
}

// Record points a name at one of the description's load balancers.
type Record struct {
	Name         string `json:"name"`
	Public       bool   `json:"public"`
	LoadBalancer string `json:"loadBalancer"`
}

// ImageCopy is an encrypted copy of an AMI from another region.
type ImageCopy struct {
	Name         string `json:"name"`
	SourceID     string `json:"sourceID"`
	SourceRegion string `json:"sourceRegion"`
}

// Instance is one EC2 machine.
type Instance struct {
	Name string `json:"name"`
	// Zone and Subnet, a Subnet's Key, are resolved if the assets lack them.
	Zone   string `json:"zone,omitempty"`
	Subnet string `json:"subnet,omitempty"`
	Type   string `json:"type"`
	// Architecture is x86_64 or arm64.
	Architecture string `json:"architecture"`
	// AMI is empty until the ImageCopy has been made, where one is needed.
	AMI     string `json:"ami,omitempty"`
	Profile string `json:"profile"`
	// SecurityGroups names the description's own; ExtraGroupIDs are the user's.
	SecurityGroups []string `json:"securityGroups"`
	ExtraGroupIDs  []string `json:"extraGroupIDs,omitempty"`
	PublicIP       bool     `json:"publicIP,omitempty"`
	RequireIMDSv2  bool     `json:"requireIMDSv2,omitempty"`
	Disk           Disk     `json:"disk"`
}

// Disk is a root volume. It is always encrypted.
type Disk struct {
	SizeGiB    int    `json:"sizeGiB"`
	Type       string `json:"type"`
	IOPS       int    `json:"iops,omitempty"`
	Throughput int    `json:"throughput,omitempty"`
	KMSKeyARN  string `json:"kmsKeyARN,omitempty"`
}

// WorkerSet is the machines that one MachineSet will ask for.
type WorkerSet struct {
	Instance
	Replicas int `json:"replicas"`
}
