package awsmodule

import (
	"maps"

	"provisioner/backends/terraform/internal/module"
	"provisioner/internal/aws"
	"provisioner/internal/cluster"
)

func render(d *cluster.Description) *variables {
	v := &variables{Tags: aws.OwnedTags(d, "")}
	v.renderNetwork(d)
	v.renderSecurityGroups(d)
	v.renderProfiles(d.AWS)
	v.renderLoadBalancers(d.AWS)
	v.renderDNS(d)
	v.Machines = map[string]machine{d.AWS.Bootstrap.Name: renderMachine(d.AWS.Bootstrap, true)}
	for _, instance := range d.AWS.ControlPlane {
		v.Machines[instance.Name] = renderMachine(instance, false)
	}
	return v
}

func (v *variables) renderNetwork(d *cluster.Description) {
	v.Subnets, v.RouteTables, v.NATGateways = map[string]subnet{}, map[string]routeTable{}, map[string]natGateway{}
	if d.AWS.VPC.Existing {
		v.ExistingVPCID = d.AWS.VPC.ID
		return
	}
	id := d.InfraID
	v.VPC = &vpc{Name: d.AWS.VPC.Name, CIDR: d.AWS.VPC.CIDR.String(), InternetGateway: id + "-igw", S3Endpoint: id + "-vpce-s3"}
	privateTable := func(zone string) string { return id + "-rt-private-" + zone }
	for _, s := range d.AWS.Subnets {
		table, role := privateTable(s.Zone), "kubernetes.io/role/internal-elb"
		if s.Public {
			table, role = id+"-rt-public", "kubernetes.io/role/elb"
		}
		v.RouteTables[table] = routeTable{Public: s.Public}
		v.Subnets[s.Name] = subnet{Zone: s.Zone, CIDR: s.CIDR.String(), RouteTable: table, Tags: map[string]string{role: "1"}}
	}
	for _, s := range d.AWS.Subnets {
		table := privateTable(s.Zone)
		if _, needed := v.RouteTables[table]; needed && s.Public {
			v.NATGateways[id+"-nat-"+s.Zone] = natGateway{
				Subnet:          s.Name,
				Address:         id + "-eip-" + s.Zone,
				RouteTable:      table,
				ServesBootstrap: v.Subnets[d.AWS.Bootstrap.Subnet].RouteTable == table,
			}
		}
	}
}

func (v *variables) renderSecurityGroups(d *cluster.Description) {
	v.SecurityGroups = map[string]securityGroup{}
	for _, group := range d.AWS.SecurityGroups {
		tags := maps.Clone(v.Tags)
		if !group.ClusterTagged {
			delete(tags, aws.ClusterTag(d.InfraID))
			tags[aws.ProviderTag(d.InfraID)] = aws.Owned
		}
		rules := module.Rules(group)
		for key, rule := range rules {
			if rule.Protocol == "icmp" {
				rule.FromPort, rule.ToPort = -1, -1 // every type and code
				rules[key] = rule
			}
		}
		v.SecurityGroups[group.Name] = securityGroup{Bootstrap: group.Bootstrap, Tags: tags, Rules: rules}
	}
}

func (v *variables) renderProfiles(a *cluster.AWS) {
	v.Roles, v.InstanceProfiles = map[string]role{}, map[string]profile{}
	for _, p := range a.Profiles {
		if p.Existing {
			continue
		}
		v.InstanceProfiles[p.Name] = profile{Role: p.Role}
		if !p.ExistingRole {
			v.Roles[p.Role] = role{TrustedService: p.TrustedService, Policy: p.Policy, Actions: p.Actions}
		}
	}
}

func (v *variables) renderLoadBalancers(a *cluster.AWS) {
	v.LoadBalancers, v.TargetGroups = map[string]loadBalancer{}, map[string]targetGroup{}
	for _, lb := range a.LoadBalancers {
		subnets := []string{}
		for _, s := range a.SubnetsFor(lb.SubnetRole) {
			subnets = append(subnets, s.Key())
		}
		v.LoadBalancers[lb.Name] = loadBalancer{Internal: lb.Internal, Subnets: subnets, SecurityGroups: module.List(lb.SecurityGroups)}
		for _, l := range lb.Listeners {
			v.TargetGroups[l.TargetGroup] = targetGroup{lb.Name, l.Port, l.HealthPath, l.HealthInterval, l.HealthThreshold}
		}
	}
}

func (v *variables) renderDNS(d *cluster.Description) {
	described := d.AWS.DNS
	v.DNS = dns{
		PrivateZoneID:  described.PrivateZoneID,
		PublicZoneID:   described.PublicZoneID,
		UseCNAME:       described.CNAME,
		PrivateRecords: map[string]string{},
		PublicRecords:  map[string]string{},
	}
	if described.PrivateZoneID == "" {
		v.DNS.PrivateZone = &zone{Domain: d.Domain, Name: described.PrivateZoneTag, Comment: aws.ZoneComment(d.InfraID)}
	}
	for _, record := range described.Records {
		if record.Public {
			v.DNS.PublicRecords[record.Name] = record.LoadBalancer
		} else {
			v.DNS.PrivateRecords[record.Name] = record.LoadBalancer
		}
	}
}

func renderMachine(i cluster.Instance, bootstrap bool) machine {
	return machine{
		Bootstrap:      bootstrap,
		Subnet:         i.Subnet,
		Type:           i.Type,
		AMI:            i.AMI,
		Profile:        i.Profile,
		SecurityGroups: module.List(i.SecurityGroups),
		ExtraGroupIDs:  module.List(i.ExtraGroupIDs),
		PublicIP:       i.PublicIP,
		RequireIMDSv2:  i.RequireIMDSv2,
		Disk:           disk(i.Disk),
	}
}
