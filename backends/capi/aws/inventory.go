package aws

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"provisioner/backends/capi"
	account "provisioner/internal/aws"
	"provisioner/internal/kube"
	"provisioner/internal/model"
)

// Inventory reads what the provider has recorded.
func (p *Platform) Inventory(infraCluster *capi.Object, machines []*capi.Object) *model.State {
	state := &model.State{}
	add := func(resource model.Resource) {
		if resource.ID != "" {
			state.Resources = append(state.Resources, resource)
		}
	}
	if infraCluster != nil {
		p.addNetwork(infraCluster, add)
	}
	for _, o := range machines {
		if kube.String(o.Object, "status", "instanceState") != "terminated" {
			add(model.Resource{Kind: "instance", ID: kube.String(o.Object, "spec", "instanceID"), Name: o.GetName()})
		}
	}
	return state
}

func (p *Platform) addNetwork(infraCluster *capi.Object, add func(model.Resource)) {
	network, status := kube.Map(infraCluster.Object, "spec", "network"), kube.Map(infraCluster.Object, "status", "networkStatus")
	owned := kube.String(network, "vpc", "tags", account.ProviderTag(p.infraID())) == account.Owned
	if owned {
		add(model.Resource{Kind: "vpc", ID: vpcOf(infraCluster), Name: kube.String(network, "vpc", "tags", "Name")})
		add(model.Resource{Kind: "internet-gateway", ID: kube.String(network, "vpc", "internetGatewayId")})
	}
	for _, subnet := range kube.Items(network, "subnets") {
		add(model.Resource{Kind: "subnet", ID: kube.String(subnet, "resourceID"), Name: kube.String(subnet, "tags", "Name"), Shared: !owned})
		if owned {
			add(model.Resource{Kind: "nat-gateway", ID: kube.String(subnet, "natGatewayId")})
			add(model.Resource{Kind: "route-table", ID: kube.String(subnet, "routeTableId")})
		}
	}
	groups := kube.Map(status, "securityGroups")
	for _, role := range slices.Sorted(maps.Keys(groups)) {
		add(model.Resource{Kind: "security-group", ID: kube.String(groups, role, "id"), Name: kube.String(groups, role, "name")})
	}
	for _, field := range []string{"apiServerElb", "secondaryAPIServerELB"} {
		add(model.Resource{Kind: "load-balancer", ID: kube.String(status, field, "arn"), Name: kube.String(status, field, "name")})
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
