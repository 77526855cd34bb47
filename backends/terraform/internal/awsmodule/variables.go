package awsmodule

import "provisioner/backends/terraform/internal/module"

// variables mirrors variables.tf, which describes the fields.
type variables struct {
	Tags             map[string]string        `json:"tags"`
	ExistingVPCID    string                   `json:"existing_vpc_id,omitempty"`
	VPC              *vpc                     `json:"vpc,omitempty"`
	Subnets          map[string]subnet        `json:"subnets"`
	RouteTables      map[string]routeTable    `json:"route_tables"`
	NATGateways      map[string]natGateway    `json:"nat_gateways"`
	SecurityGroups   map[string]securityGroup `json:"security_groups"`
	Roles            map[string]role          `json:"roles"`
	InstanceProfiles map[string]profile       `json:"instance_profiles"`
	LoadBalancers    map[string]loadBalancer  `json:"load_balancers"`
	TargetGroups     map[string]targetGroup   `json:"target_groups"`
	DNS              dns                      `json:"dns"`
	Machines         map[string]machine       `json:"machines"`
}

type vpc struct {
	Name            string `json:"name"`
	CIDR            string `json:"cidr"`
	InternetGateway string `json:"internet_gateway"`
	S3Endpoint      string `json:"s3_endpoint"`
}

type subnet struct {
	Zone       string            `json:"zone"`
	CIDR       string            `json:"cidr"`
	RouteTable string            `json:"route_table"`
	Tags       map[string]string `json:"tags"`
}

type routeTable struct {
	Public bool `json:"public"`
}

type natGateway struct {
	Subnet          string `json:"subnet"`
	Address         string `json:"address"`
	RouteTable      string `json:"route_table"`
	ServesBootstrap bool   `json:"serves_bootstrap"`
}

type securityGroup struct {
	Bootstrap bool                   `json:"bootstrap"`
	Tags      map[string]string      `json:"tags"`
	Rules     map[string]module.Rule `json:"rules"`
}

type role struct {
	TrustedService string   `json:"trusted_service"`
	Policy         string   `json:"policy"`
	Actions        []string `json:"actions"`
}

type profile struct {
	Role string `json:"role"`
}

type loadBalancer struct {
	Internal       bool     `json:"internal"`
	Subnets        []string `json:"subnets"`
	SecurityGroups []string `json:"security_groups"`
}

type targetGroup struct {
	LoadBalancer    string `json:"load_balancer"`
	Port            int    `json:"port"`
	HealthPath      string `json:"health_path"`
	HealthInterval  int    `json:"health_interval"`
	HealthThreshold int    `json:"health_threshold"`
}

type dns struct {
	PrivateZone    *zone             `json:"private_zone,omitempty"`
	PrivateZoneID  string            `json:"private_zone_id,omitempty"`
	PublicZoneID   string            `json:"public_zone_id,omitempty"`
	UseCNAME       bool              `json:"use_cname"`
	PrivateRecords map[string]string `json:"private_records"`
	PublicRecords  map[string]string `json:"public_records"`
}

type zone struct {
	Domain  string `json:"domain"`
	Name    string `json:"name"`
	Comment string `json:"comment"`
}

type machine struct {
	Bootstrap      bool     `json:"bootstrap"`
	Subnet         string   `json:"subnet"`
	Type           string   `json:"type"`
	AMI            string   `json:"ami"`
	Profile        string   `json:"profile"`
	SecurityGroups []string `json:"security_groups"`
	ExtraGroupIDs  []string `json:"extra_group_ids"`
	PublicIP       bool     `json:"public_ip"`
	RequireIMDSv2  bool     `json:"require_imdsv2"`
	Disk           disk     `json:"disk"`
}

type disk struct {
	SizeGiB    int    `json:"size"`
	Type       string `json:"type"`
	IOPS       int    `json:"iops,omitempty"`
	Throughput int    `json:"throughput,omitempty"`
	KMSKeyARN  string `json:"kms_key_arn,omitempty"`
}
