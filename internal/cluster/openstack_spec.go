package cluster

// openStackSpec is a Machine's OpenstackProviderSpec.
type openStackSpec struct {
	Flavor           string             `json:"flavor"`
	Image            string             `json:"image"`
	AvailabilityZone string             `json:"availabilityZone"`
	Networks         []openStackNetwork `json:"networks"`
	SecurityGroups   []struct {
		UUID   string          `json:"uuid"`
		Name   string          `json:"name"`
		Filter openStackFilter `json:"filter"`
	} `json:"securityGroups"`
	ServerGroupName string            `json:"serverGroupName"`
	ServerMetadata  map[string]string `json:"serverMetadata"`
	Tags            []string          `json:"tags"`
	ConfigDrive     bool              `json:"configDrive"`
	RootVolume      *struct {
		SourceUUID       string `json:"sourceUUID"`
		DiskSize         int    `json:"diskSize"`
		VolumeType       string `json:"volumeType"`
		AvailabilityZone string `json:"availabilityZone"`
		SourceType       passed `json:"sourceType"`
		DeviceType       passed `json:"deviceType"`
	} `json:"rootVolume"`

	AdditionalBlockDevices refused `json:"additionalBlockDevices" asks:"further disks"`
	FloatingIP             refused `json:"floatingIP" asks:"a floating IP on a control-plane machine"`
	KeyName                refused `json:"keyName" asks:"a Nova key pair"`
	Ports                  refused `json:"ports" asks:"further ports"`
	ServerGroupID          refused `json:"serverGroupID" asks:"an existing server group"`

	APIVersion     passed `json:"apiVersion"`
	Kind           passed `json:"kind"`
	Metadata       passed `json:"metadata"`
	CloudName      passed `json:"cloudName"`
	CloudsSecret   passed `json:"cloudsSecret"`
	UserDataSecret passed `json:"userDataSecret"`
	PrimarySubnet  passed `json:"primarySubnet"`
	SSHUserName    passed `json:"sshUserName"`
	// Older releases set this wherever the cloud has trunks. Only Kuryr uses them.
	Trunk passed `json:"trunk"`
}

type openStackNetwork struct {
	UUID    string          `json:"uuid"`
	Filter  openStackFilter `json:"filter"`
	Subnets []struct {
		UUID     string          `json:"uuid"`
		Filter   openStackFilter `json:"filter"`
		PortTags refused         `json:"portTags" asks:"further tags on a port"`
	} `json:"subnets"`
	NoAllowedAddressPairs bool  `json:"noAllowedAddressPairs"`
	PortSecurity          *bool `json:"portSecurity"`

	PortTags refused `json:"portTags" asks:"further tags on a port"`
	Profile  refused `json:"profile" asks:"a port binding profile"`
	VNICType refused `json:"vnicType" allow:"normal" asks:"a special kind of port"`
	FixedIP  passed  `json:"fixedIp"`
}

type openStackFilter struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Tags string `json:"tags"`
}

// openStackMachine is a machine with its providerSpec.
type openStackMachine struct {
	machine
	spec openStackSpec
}
