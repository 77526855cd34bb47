package installconfig

import (
	"regexp"
	"slices"

	"provisioner/internal/document"
)

// AWSSubnet is an existing subnet.
type AWSSubnet struct {
	ID    string `json:"id"`
	Roles []struct {
		Type string `json:"type"`
	} `json:"roles"`
}

const (
	subnetsPath       = awsPath + ".vpc.subnets"
	externalLBRole    = "ControlPlaneExternalLB"
	internalLBRole    = "ControlPlaneInternalLB"
	ingressLBRole     = "IngressControllerLB"
	maxIngressSubnets = 10
)

var subnetIDPattern = regexp.MustCompile(`^subnet-[0-9A-Za-z]+$`)

// RoleNames returns the subnet's roles.
func (s AWSSubnet) RoleNames() []string {
	var names []string
	for _, role := range s.Roles {
		names = append(names, role.Type)
	}
	return names
}

func (c *Config) settleSubnets() {
	aws := c.Platform.AWS
	old := aws.OldSubnets
	aws.OldSubnets = nil
	if len(aws.VPC.Subnets) == 0 {
		c.distinct(awsPath+".subnets", old)
		for i, id := range old {
			c.matches(document.Index(awsPath+".subnets", i), id, subnetIDPattern, "a subnet's ID")
			aws.VPC.Subnets = append(aws.VPC.Subnets, AWSSubnet{ID: id})
		}
		return
	}
	var ids []string
	for i, subnet := range aws.VPC.Subnets {
		path := document.Index(subnetsPath, i) + ".id"
		c.required(path, subnet.ID)
		c.matches(path, subnet.ID, subnetIDPattern, "a subnet's ID")
		if slices.Contains(ids, subnet.ID) {
			c.Source.Errorf(path, "%s is listed twice", subnet.ID)
		}
		ids = append(ids, subnet.ID)
	}
	// openshift-install's own conversion leaves both, with the same IDs.
	if len(old) > 0 && !slices.Equal(slices.Sorted(slices.Values(old)), slices.Sorted(slices.Values(ids))) {
		c.Source.Errorf(awsPath+".subnets", "it is the deprecated spelling of vpc.subnets, which lists other subnets; keep one")
	}
	c.checkSubnetRoles()
}

func (c *Config) checkSubnetRoles() {
	subnets := c.Platform.AWS.VPC.Subnets
	if !slices.ContainsFunc(subnets, func(s AWSSubnet) bool { return len(s.Roles) > 0 }) {
		return
	}
	required := []string{"ClusterNode", "BootstrapNode", ingressLBRole, internalLBRole, externalLBRole}
	count := map[string]int{}
	for i, subnet := range subnets {
		path, roles := document.Index(subnetsPath, i)+".roles", subnet.RoleNames()
		if len(roles) == 0 {
			c.Source.Errorf(path, "either every subnet has roles or none has")
		}
		if slices.Contains(roles, internalLBRole) && slices.Contains(roles, externalLBRole) {
			c.Source.Errorf(path, "%s needs a private subnet and %s a public one", internalLBRole, externalLBRole)
		}
		for j, role := range roles {
			rolePath := document.Index(path, j) + ".type"
			c.required(rolePath, role)
			switch {
			case role == "EdgeNode":
				c.refuse(rolePath, "an edge pool in Local or Wavelength Zones")
			case role == externalLBRole && c.Publish == PublishInternal:
				c.Source.Errorf(rolePath, "a cluster with publish: Internal has no external load balancer")
			case slices.Index(roles, role) < j:
				c.Source.Errorf(rolePath, "%.60q is listed twice", role)
			}
			c.oneOf(rolePath, role, required...)
			count[role]++
		}
	}
	missing := slices.DeleteFunc(required, func(role string) bool {
		return count[role] > 0 || role == externalLBRole && c.Publish == PublishInternal
	})
	if len(missing) > 0 {
		c.Source.Errorf(subnetsPath, "no subnet has the role %s", alternatives(missing))
	}
	if count[ingressLBRole] > maxIngressSubnets {
		c.Source.Errorf(subnetsPath, "at most %d subnets can have the role %s", maxIngressSubnets, ingressLBRole)
	}
}
