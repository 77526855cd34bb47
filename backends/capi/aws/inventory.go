package aws

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"provisioner/backends"
	"provisioner/backends/capi"
	account "provisioner/internal/aws"
	"provisioner/internal/kube"
)

// Inventory reads what the provider has recorded.
func (p *Platform) Inventory(infraCluster *capi.Object, machines []*capi.Object) *backends.State {
	state := &backends.State{}
	add := func(resource backends.Resource) {
		if resource.ID != "" {
			state.Resources = append(state.Resources, resource)
		}
	}
	if infraCluster != nil {
		p.addNetwork(infraCluster, add)
	}
	for _, o := range machines {
		machine := backends.Machine{
			Name: o.GetName(), Role: backends.RoleControlPlane,
			ID: kube.String(o.Object, "spec", "instanceID"), State: kube.String(o.Object, "status", "instanceState"),
		}
		if machine.State == "terminated" {
			continue
		}
		if machine.Name == p.infraID()+"-bootstrap" {
			machine.Role = backends.RoleBootstrap
		}
		// A provider ID is aws:///ZONE/INSTANCE.
		machine.Zone, _, _ = strings.Cut(strings.TrimPrefix(kube.String(o.Object, "spec", "providerID"), "aws:///"), "/")
		state.Machines = append(state.Machines, machine)
		add(backends.Resource{Kind: "instance", ID: machine.ID, Name: machine.Name, Bootstrap: machine.Role == backends.RoleBootstrap})
	}
	return state
}

func (p *Platform) addNetwork(infraCluster *capi.Object, add func(backends.Resource)) {
	network, status := kube.Map(infraCluster.Object, "spec", "network"), kube.Map(infraCluster.Object, "status", "networkStatus")
	owned := kube.String(network, "vpc", "tags", account.ProviderTag(p.infraID())) == account.Owned
	if owned {
		add(backends.Resource{Kind: "vpc", ID: vpcOf(infraCluster), Name: kube.String(network, "vpc", "tags", "Name")})
		add(backends.Resource{Kind: "internet-gateway", ID: kube.String(network, "vpc", "internetGatewayId")})
	}
	for _, subnet := range kube.Items(network, "subnets") {
		add(backends.Resource{Kind: "subnet", ID: kube.String(subnet, "resourceID"), Name: kube.String(subnet, "tags", "Name"), Shared: !owned})
		if owned {
			add(backends.Resource{Kind: "nat-gateway", ID: kube.String(subnet, "natGatewayId")})
			add(backends.Resource{Kind: "route-table", ID: kube.String(subnet, "routeTableId")})
		}
	}
	groups := kube.Map(status, "securityGroups")
	for _, role := range slices.Sorted(maps.Keys(groups)) {
		add(backends.Resource{Kind: "security-group", ID: kube.String(groups, role, "id"), Name: kube.String(groups, role, "name")})
	}
	for _, field := range []string{"apiServerElb", "secondaryAPIServerELB"} {
		add(backends.Resource{Kind: "load-balancer", ID: kube.String(status, field, "arn"), Name: kube.String(status, field, "name")})
	}
}

var (
	permanentError = regexp.MustCompile(`\b(` + strings.Join([]string{
		// Denied, or the credentials are no good.
		`UnauthorizedOperation`, `AccessDenied\w*`, `AuthFailure`, `ExpiredToken\w*`, `RequestExpired`, `InvalidClientTokenId`,
		`SignatureDoesNotMatch`, `OptInRequired`, `Blocked`, `PendingVerification`, `OperationNotPermitted`,
		// A quota.
		`\w+LimitExceeded`, `TooMany(LoadBalancers|TargetGroups|Listeners|Tags)`, `InsufficientFreeAddressesInSubnet`,
		// A request that cannot be met.
		`Unsupported\w*`, `InvalidAMIID\.\w+`, `InvalidParameter(Value|Combination)`, `InvalidBlockDeviceMapping`,
		`InvalidKMSKey\.\w+`, `Invalid(Vpc|Subnet)\.Range`,
	}, "|") + `):`)
	// These have no code: they are the SDK's own words, or the provider's.
	permanentPhrase = regexp.MustCompile(`failed to refresh cached credentials|is not permitted to use|names must be unique within a region|` +
		`must be greater than or equal to snapshot|is a private subnet`)
	// The first is throttling. The second is a new profile that EC2 cannot yet see.
	passingError = regexp.MustCompile(`RequestLimitExceeded|(?i:Invalid IAM Instance Profile|has no associated IAM Roles)`)
)

// Permanent knows AWS's error codes, which the provider quotes.
func (*Platform) Permanent(message string) bool {
	return (permanentError.MatchString(message) || permanentPhrase.MatchString(message)) && !passingError.MatchString(message)
}
