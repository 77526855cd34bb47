package installconfig

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/samber/lo"

	"provisioner/internal/document"
)

// AWS is platform.aws.
type AWS struct {
	Region string `json:"region"`
	VPC    struct {
		Subnets []AWSSubnet `json:"subnets"`
	} `json:"vpc"`
	HostedZone             string            `json:"hostedZone"`
	HostedZoneRole         string            `json:"hostedZoneRole"`
	UserTags               map[string]string `json:"userTags"`
	ServiceEndpoints       []ServiceEndpoint `json:"serviceEndpoints"`
	DefaultMachinePlatform AWSPool           `json:"defaultMachinePlatform"`

	PublicIPv4Pool     refused `json:"publicIpv4Pool" asks:"addresses from a pool of your own"`
	UserProvisionedDNS refused `json:"userProvisionedDNS" allow:"Disabled" asks:"a cluster without Route 53 records"`
	IPFamily           refused `json:"ipFamily" allow:"IPv4" asks:"dual-stack networking"`

	LBType                        passed `json:"lbType"`
	PropagateUserTags             passed `json:"propagateUserTags"`
	ExperimentalPropagateUserTags passed `json:"experimentalPropagateUserTags"`
	BestEffortDeleteIgnition      passed `json:"bestEffortDeleteIgnition"`
	PreserveBootstrapIgnition     passed `json:"preserveBootstrapIgnition"`

	OldSubnets []string `json:"subnets"`
	OldAMIID   string   `json:"amiID"`
}

// ServiceEndpoint replaces one AWS service's address.
type ServiceEndpoint struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}

// Address returns the URL, which may be given without its scheme.
func (e ServiceEndpoint) Address() string {
	return lo.Ternary(strings.Contains(e.URL, "://"), e.URL, "https://"+e.URL)
}

const (
	awsPath     = "platform.aws"
	maxUserTags = 25
)

var (
	regionPattern  = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-[0-9]+$`)
	tagPattern     = regexp.MustCompile(`^[\pL\pN\pZ_.:/=+@-]*$`)
	roleARNPattern = regexp.MustCompile(`^arn:aws[a-z-]*:iam::[0-9]{12}:role/[\w+=,.@/-]+$`)
	zoneIDPattern  = regexp.MustCompile(`^[A-Za-z0-9]{1,32}$`)
)

func (c *Config) settleAWS() {
	aws := c.Platform.AWS
	c.required(awsPath+".region", aws.Region)
	c.matches(awsPath+".region", aws.Region, regionPattern, "a region such as us-east-2")
	c.oneOf("credentialsMode", c.CredentialsMode, "Mint", "Passthrough", CredentialsManual)
	c.settleSubnets()
	c.settleHostedZone()
	c.checkUserTags()
	c.checkEndpoints()
	c.settleAWSPools()
}

func (c *Config) settleHostedZone() {
	aws := c.Platform.AWS
	if aws.HostedZone = strings.TrimPrefix(aws.HostedZone, "/hostedzone/"); aws.HostedZone != "" {
		c.matches(awsPath+".hostedZone", aws.HostedZone, zoneIDPattern, "a hosted zone's ID")
		c.errorIf(len(aws.VPC.Subnets) == 0, awsPath+".hostedZone", "an existing zone needs existing subnets, in vpc.subnets")
	}
	switch path := awsPath + ".hostedZoneRole"; {
	case aws.HostedZoneRole == "":
	case aws.HostedZone == "":
		c.Source.Errorf(path, "it needs hostedZone")
	case c.CredentialsMode != CredentialsManual && c.CredentialsMode != "Passthrough":
		c.Source.Errorf(path, "it needs credentialsMode Manual or Passthrough")
	default:
		c.matches(path, aws.HostedZoneRole, roleARNPattern, "a role's ARN")
	}
}

func (c *Config) checkUserTags() {
	tags := c.Platform.AWS.UserTags
	c.errorIf(len(tags) > maxUserTags, awsPath+".userTags", "it has %d tags, and at most %d are allowed", len(tags), maxUserTags)
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		path, value := awsPath+".userTags."+key, tags[key]
		switch {
		case key == "" || utf8.RuneCountInString(key) > 128:
			c.Source.Errorf(path, "a key has 1 to 128 characters")
		case utf8.RuneCountInString(value) > 256:
			c.Source.Errorf(path, "a value has at most 256 characters")
		case !tagPattern.MatchString(key + value):
			c.Source.Errorf(path, "a tag holds only letters, digits, spaces and _ . : / = + - @")
		case reservedTag(key):
			c.Source.Errorf(path, "this key is reserved: it is how AWS, the cluster or destroy tells resources apart")
		}
	}
}

func reservedTag(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	inDomain := func(reserved string) bool { return strings.HasSuffix("."+domain, "."+reserved) }
	return strings.EqualFold(key, "Name") || key == "openshiftClusterID" || strings.HasPrefix(strings.ToLower(key), "aws:") ||
		strings.HasPrefix(key, "sigs.k8s.io/cluster-api-provider-aws/") ||
		qualified && (domain == "provisioner" || inDomain("kubernetes.io") || inDomain("openshift.io"))
}

func (c *Config) checkEndpoints() {
	seen := map[string]bool{}
	for i := range c.Platform.AWS.ServiceEndpoints {
		endpoint, path := &c.Platform.AWS.ServiceEndpoints[i], document.Index(awsPath+".serviceEndpoints", i)
		c.required(path+".name", endpoint.Name)
		c.required(path+".url", endpoint.URL)
		c.errorIf(seen[endpoint.Name], path+".name", "%.60q is listed twice", endpoint.Name)
		seen[endpoint.Name] = true
		endpoint.URL = endpoint.Address()
		parsed, err := url.Parse(endpoint.URL)
		if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil || parsed.RequestURI() != "/" {
			c.Source.Errorf(path+".url", "it must be an https URL with no user, path or query")
		}
	}
}

// AWSSubnet is an existing subnet.
type AWSSubnet struct {
	ID    string       `json:"id"`
	Roles []subnetRole `json:"roles"`
}

type subnetRole struct {
	Type string `json:"type"`
}

const (
	subnetsPath       = awsPath + ".vpc.subnets"
	externalLBRole    = "ControlPlaneExternalLB"
	internalLBRole    = "ControlPlaneInternalLB"
	ingressLBRole     = "IngressControllerLB"
	maxIngressSubnets = 10
)

var subnetIDPattern = regexp.MustCompile(`^subnet-[0-9A-Za-z]+$`)

func (c *Config) settleSubnets() {
	aws := c.Platform.AWS
	old := aws.OldSubnets
	aws.OldSubnets = nil
	if len(aws.VPC.Subnets) == 0 {
		c.ids(awsPath+".subnets", old, subnetIDPattern, "a subnet's ID")
		aws.VPC.Subnets = lo.Map(old, func(id string, _ int) AWSSubnet { return AWSSubnet{ID: id} })
		return
	}
	var ids []string
	for i, subnet := range aws.VPC.Subnets {
		path := document.Index(subnetsPath, i) + ".id"
		c.required(path, subnet.ID)
		c.matches(path, subnet.ID, subnetIDPattern, "a subnet's ID")
		c.errorIf(slices.Contains(ids, subnet.ID), path, "%s is listed twice", subnet.ID)
		ids = append(ids, subnet.ID)
	}
	// openshift-install's own conversion leaves both, with the same IDs.
	c.errorIf(len(old) > 0 && !lo.ElementsMatch(old, ids), awsPath+".subnets",
		"it is the deprecated spelling of vpc.subnets, which lists other subnets; keep one")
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
		path := document.Index(subnetsPath, i) + ".roles"
		roles := lo.Map(subnet.Roles, func(role subnetRole, _ int) string { return role.Type })
		c.errorIf(len(roles) == 0, path, "either every subnet has roles or none has")
		c.errorIf(slices.Contains(roles, internalLBRole) && slices.Contains(roles, externalLBRole), path,
			"%s needs a private subnet and %s a public one", internalLBRole, externalLBRole)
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
	c.errorIf(count[ingressLBRole] > maxIngressSubnets, subnetsPath,
		"at most %d subnets can have the role %s", maxIngressSubnets, ingressLBRole)
}
