package cluster

import "slices"

// awsSpec is a Machine's AWSMachineProviderConfig.
type awsSpec struct {
	AMI                awsReference   `json:"ami"`
	InstanceType       string         `json:"instanceType"`
	IAMInstanceProfile awsReference   `json:"iamInstanceProfile"`
	SecurityGroups     []awsReference `json:"securityGroups"`
	Subnet             awsReference   `json:"subnet"`
	Placement          struct {
		Region           string  `json:"region"`
		AvailabilityZone string  `json:"availabilityZone"`
		Tenancy          refused `json:"tenancy" allow:"default" asks:"dedicated hardware"`
		Host             refused `json:"host" asks:"a dedicated host"`
	} `json:"placement"`
	LoadBalancers []struct {
		Name string `json:"name"`
		Type passed `json:"type"`
	} `json:"loadBalancers"`
	BlockDevices           []awsBlockDevice `json:"blockDevices"`
	MetadataServiceOptions struct {
		Authentication string `json:"authentication"`
	} `json:"metadataServiceOptions"`

	CPUOptions struct {
		ConfidentialCompute refused `json:"confidentialCompute" allow:"Disabled" asks:"confidential computing"`
	} `json:"cpuOptions"`
	CapacityReservationID   refused `json:"capacityReservationId" asks:"a capacity reservation"`
	DeviceIndex             refused `json:"deviceIndex" asks:"another network device than the first"`
	HostPlacement           refused `json:"hostPlacement" asks:"a dedicated host"`
	KeyName                 refused `json:"keyName" asks:"an EC2 key pair"`
	MarketType              refused `json:"marketType" allow:"OnDemand" asks:"a spot or capacity block instance"`
	NetworkInterfaceType    refused `json:"networkInterfaceType" allow:"ENA" asks:"an Elastic Fabric Adapter"`
	PlacementGroupName      refused `json:"placementGroupName" asks:"a placement group"`
	PlacementGroupPartition refused `json:"placementGroupPartition" asks:"a placement group"`
	PublicIP                refused `json:"publicIp" asks:"a public address on a control-plane machine"`
	SpotMarketOptions       refused `json:"spotMarketOptions" empty:"counts" asks:"a spot instance"`

	APIVersion        passed `json:"apiVersion"`
	Kind              passed `json:"kind"`
	Metadata          passed `json:"metadata"`
	CredentialsSecret passed `json:"credentialsSecret"`
	UserDataSecret    passed `json:"userDataSecret"`
	// The Machine API adds these to the instance itself.
	Tags passed `json:"tags"`
}

type awsBlockDevice struct {
	DeviceName string `json:"deviceName"`
	EBS        struct {
		VolumeSize int          `json:"volumeSize"`
		VolumeType string       `json:"volumeType"`
		IOPS       int          `json:"iops"`
		Encrypted  *bool        `json:"encrypted"`
		KMSKey     awsReference `json:"kmsKey"`
		// The API has had both spellings.
		Throughput          int    `json:"throughput"`
		ThroughputMiB       int    `json:"throughputMib"`
		DeleteOnTermination passed `json:"deleteOnTermination"`
	} `json:"ebs"`
	NoDevice    refused `json:"noDevice" asks:"a suppressed block device"`
	VirtualName refused `json:"virtualName" asks:"an instance store volume"`
}

type awsReference struct {
	ID      string `json:"id"`
	ARN     string `json:"arn"`
	Filters []struct {
		Name   string   `json:"name"`
		Values []string `json:"values"`
	} `json:"filters"`
}

// names returns the Name tags of which any satisfies the reference.
func (r awsReference) names() []string {
	var names []string
	for _, filter := range r.Filters {
		if filter.Name == "tag:Name" {
			names = append(names, filter.Values...)
		}
	}
	return names
}

func (r awsReference) matches(name string) bool { return slices.Contains(r.names(), name) }

// awsMachine is a machine with its providerSpec.
type awsMachine struct {
	machine
	spec awsSpec
}
