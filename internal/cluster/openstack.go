package cluster

import "net/netip"

// OpenStack is the part of a description that only OpenStack has.
type OpenStack struct {
	// Tag is on everything of ours that can carry one.
	Tag     string  `json:"tag"`
	Network Network `json:"network"`
	// ExternalNetwork is a name, or empty; its ID is resolved.
	ExternalNetwork   string `json:"externalNetwork,omitempty"`
	ExternalNetworkID string `json:"externalNetworkID,omitempty"`
	// NetworksWithoutPortSecurity are those of the servers' extra networks whose
	// ports take no security groups. They are resolved.
	NetworksWithoutPortSecurity []string `json:"networksWithoutPortSecurity,omitempty"`

	SecurityGroups []SecurityGroup `json:"securityGroups"`
	// VIPPorts is empty with a user-managed load balancer. Every machine's
	// port gets their addresses as allowed address pairs.
	VIPPorts     []VIPPort     `json:"vipPorts"`
	ServerGroups []ServerGroup `json:"serverGroups"`
	Image        BaseImage     `json:"image"`
	// IgnitionImage holds bootstrap.ign until bootstrap is complete.
	IgnitionImage string `json:"ignitionImage"`
	// BootstrapFloatingIP is the description of the address that the bootstrap
	// machine gets, or empty without an external network.
	BootstrapFloatingIP string `json:"bootstrapFloatingIP,omitempty"`

	Bootstrap    Server   `json:"bootstrap"`
	ControlPlane []Server `json:"controlPlane"`
	// Workers has one entry for each MachineSet. The cluster makes them.
	Workers []ServerSet `json:"workers"`
}

// Network is the machines' network. For an existing one, the IDs are resolved
// from whatever the user gave, and nothing here is made or tagged.
type Network struct {
	Existing   bool         `json:"existing"`
	ID         string       `json:"id,omitempty"`
	Name       string       `json:"name,omitempty"`
	SubnetID   string       `json:"subnetID,omitempty"`
	SubnetName string       `json:"subnetName,omitempty"`
	CIDR       netip.Prefix `json:"cidr"`
	// PoolStart and PoolEnd keep DHCP away from the VIPs.
	PoolStart   netip.Addr   `json:"poolStart,omitzero"`
	PoolEnd     netip.Addr   `json:"poolEnd,omitzero"`
	Nameservers []netip.Addr `json:"nameservers,omitempty"`
	// Router is the name of the router to make, or empty.
	Router string `json:"router,omitempty"`
}

// VIPPort reserves an address that the nodes pass among themselves.
type VIPPort struct {
	Name          string     `json:"name"`
	Address       netip.Addr `json:"address"`
	SecurityGroup string     `json:"securityGroup"`
	// FloatingIP is the user's own: it is attached, and never tagged or deleted.
	FloatingIP netip.Addr `json:"floatingIP,omitzero"`
}

// ServerGroup places servers relative to each other.
type ServerGroup struct {
	Name   string `json:"name"`
	Policy string `json:"policy"`
}

// BaseImage is the machines' operating system.
type BaseImage struct {
	Name string `json:"name"`
	// Source is the http, https or file URL to upload, or empty if the image
	// exists. Its sha256 parameter is the digest of the uncompressed image.
	Source     string            `json:"-"`
	Properties map[string]string `json:"properties,omitempty"`
}

// Server is one Nova machine.
type Server struct {
	Name     string `json:"name"`
	PortName string `json:"portName,omitempty"`
	Flavor   string `json:"flavor"`
	Zone     string `json:"zone,omitempty"`
	// Image is a name. ImageID is resolved, or set by the base image's upload.
	Image       string `json:"image"`
	ImageID     string `json:"imageID,omitempty"`
	ServerGroup string `json:"serverGroup,omitempty"`
	// SecurityGroups names the description's own; ExtraGroupIDs are the user's.
	SecurityGroups  []string          `json:"securityGroups"`
	ExtraGroupIDs   []string          `json:"extraGroupIDs,omitempty"`
	ExtraNetworkIDs []string          `json:"extraNetworkIDs,omitempty"`
	Metadata        map[string]string `json:"metadata"`
	ConfigDrive     bool              `json:"configDrive,omitempty"`
	// RootVolume is nil for the flavor's own disk.
	RootVolume *RootVolume `json:"rootVolume,omitempty"`
}

// RootVolume is a Cinder volume that is named as its server and goes with it.
type RootVolume struct {
	SizeGiB int    `json:"sizeGiB"`
	Type    string `json:"type,omitempty"`
	Zone    string `json:"zone,omitempty"`
}

// ServerSet is the servers that one MachineSet will ask for.
type ServerSet struct {
	Server
	Replicas int `json:"replicas"`
}
