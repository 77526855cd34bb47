// Package awsmodule is the Go side of the AWS root module.
package awsmodule

import (
	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/aws"
	"provisioner/internal/cluster"
)

// Module implements module.Module.
type Module struct{}

// Provider implements module.Module.
func (Module) Provider() module.Provider {
	return module.Provider{Namespace: "hashicorp", Type: "aws", Version: "6.46.0", EnvPrefix: "AWS_"}
}

// Needs implements module.Module.
func (Module) Needs(id cluster.Identity, file string) bool {
	return file != "hosted_zone_role_override.tf" || id.HostedZoneRole != ""
}

// Check implements module.Module.
func (Module) Check(*cluster.Description) error { return nil }

// ProviderVariables implements module.Module.
func (Module) ProviderVariables(id cluster.Identity) any {
	return struct {
		Region         string            `json:"region"`
		Endpoints      map[string]string `json:"service_endpoints,omitempty"`
		HostedZoneRole string            `json:"hosted_zone_role,omitempty"`
	}{id.Region, id.Endpoints, id.HostedZoneRole}
}

// Variables implements module.Module.
func (Module) Variables(d *cluster.Description) any { return render(d) }

var kinds = map[string]module.Kind{
	"aws_eip":                             {Name: "elastic-ip"},
	"aws_iam_instance_profile":            {Name: "instance-profile"},
	"aws_iam_role":                        {Name: "iam-role"},
	"aws_iam_role_policy":                 {Name: "iam-role-policy"},
	"aws_instance":                        {Name: "instance", Vital: true},
	"aws_internet_gateway":                {Name: "internet-gateway"},
	"aws_lb":                              {Name: "load-balancer"},
	"aws_lb_listener":                     {Name: "listener"},
	"aws_lb_target_group":                 {Name: "target-group"},
	"aws_lb_target_group_attachment":      {Name: "target"},
	"aws_nat_gateway":                     {Name: "nat-gateway"},
	"aws_route":                           {Name: "route"},
	"aws_route53_record":                  {Name: "dns-record"},
	"aws_route53_zone":                    {Name: "hosted-zone"},
	"aws_route_table":                     {Name: "route-table"},
	"aws_route_table_association":         {Name: "route-table-association", Minor: true},
	"aws_security_group":                  {Name: "security-group", Vital: true},
	"aws_subnet":                          {Name: "subnet", Vital: true},
	"aws_vpc":                             {Name: "vpc", Vital: true},
	"aws_vpc_endpoint":                    {Name: "vpc-endpoint"},
	"aws_vpc_security_group_egress_rule":  {Name: "egress-rule", Minor: true},
	"aws_vpc_security_group_ingress_rule": {Name: "security-group-rule", Minor: true},
}

// Kind implements module.Module.
func (Module) Kind(resourceType string) module.Kind { return kinds[resourceType] }

// Owns implements module.Module.
func (Module) Owns(infraID string, instance state.Instance) bool {
	tags, _ := instance.Attributes["tags"].(map[string]any)
	return tags[aws.ClusterTag(infraID)] == aws.Owned || tags[aws.ProviderTag(infraID)] == aws.Owned ||
		instance.Text("comment") == aws.ZoneComment(infraID)
}
