package installconfig

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"dario.cat/mergo"
	"github.com/samber/lo"

	"provisioner/internal/document"
)

// AWSPool is a pool's platform.aws, or defaultMachinePlatform.
type AWSPool struct {
	Type            string    `json:"type"`
	Zones           []string  `json:"zones"`
	AMIID           string    `json:"amiID"`
	RootVolume      EBSVolume `json:"rootVolume"`
	MetadataService struct {
		Authentication string `json:"authentication"`
	} `json:"metadataService"`
	IAMRole                    string   `json:"iamRole"`
	IAMProfile                 string   `json:"iamProfile"`
	AdditionalSecurityGroupIDs []string `json:"additionalSecurityGroupIDs"`

	CPUOptions struct {
		ConfidentialCompute refused `json:"confidentialCompute" allow:"Disabled" asks:"confidential computing"`
	} `json:"cpuOptions"`
	HostPlacement struct {
		Affinity      refused `json:"affinity" allow:"AnyAvailable" asks:"dedicated hosts"`
		DedicatedHost refused `json:"dedicatedHost" asks:"dedicated hosts"`
	} `json:"hostPlacement"`
}

// EBSVolume is a machine's root volume, here and in the description. It is always encrypted.
type EBSVolume struct {
	SizeGiB    int    `yaml:"size" json:"sizeGiB" tf:"size"`
	Type       string `json:"type" tf:"type"`
	IOPS       int    `json:"iops,omitempty" tf:"iops,omitempty"`
	Throughput int    `json:"throughput,omitempty" tf:"throughput,omitempty"`
	KMSKeyARN  string `json:"kmsKeyARN,omitempty" tf:"kms_key_arn,omitempty"`
}

const maxExtraGroups = 10

var (
	amiPattern          = regexp.MustCompile(`^ami-[0-9A-Za-z]+$`)
	groupIDPattern      = regexp.MustCompile(`^sg-[0-9A-Za-z]+$`)
	iamNamePattern      = regexp.MustCompile(`^[\w+=,.@-]{1,128}$`)
	instanceTypePattern = regexp.MustCompile(`^[a-z0-9-]+\.[a-z0-9-]+$`)
	kmsARNPattern       = regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:(key|alias)/[\w/-]+$`)
)

func (c *Config) settleAWSPools() {
	const defaultsPath = awsPath + ".defaultMachinePlatform"
	aws := c.Platform.AWS
	c.matches(awsPath+".amiID", aws.OldAMIID, amiPattern, "an AMI's ID")
	c.checkAWSPool(defaultsPath, aws.DefaultMachinePlatform)
	defaults := aws.DefaultMachinePlatform
	defaults.AMIID = cmp.Or(defaults.AMIID, aws.OldAMIID)
	defaults.MetadataService.Authentication = cmp.Or(defaults.MetadataService.Authentication, "Optional")
	aws.OldAMIID, aws.DefaultMachinePlatform = "", AWSPool{}

	c.eachPool(func(path string, pool *Pool) {
		c.oneOf(path+".architecture", pool.Architecture, "amd64", "arm64")
		c.otherPlatform(path + ".platform.openstack")
		path += ".platform.aws"
		own := &pool.Platform.AWS
		c.checkAWSPool(path, *own)
		lo.Must0(mergo.Merge(own, defaults)) // it fails only for unlike types
		own.RootVolume = own.RootVolume.WithDefaults()
		own.RootVolume.Check(func(field, fault string) {
			at := path + ".rootVolume."
			if !c.Source.Has(at+field) && !c.Source.Has(at+"type") {
				at = defaultsPath + ".rootVolume."
			}
			c.Source.Errorf(at+field, "%s", fault)
		})
		restricted := strings.HasPrefix(aws.Region, "cn-") || strings.Contains(aws.Region, "-iso")
		c.errorIf(restricted && own.AMIID == "" && *pool.Replicas > 0 && !c.Source.Generated, defaultsPath+".amiID",
			"it is required in %s, where the release has no AMI and none can be copied", aws.Region)
	})
}

func (c *Config) checkAWSPool(path string, pool AWSPool) {
	aws := c.Platform.AWS
	c.matches(path+".type", pool.Type, instanceTypePattern, "an instance type such as m6i.xlarge")
	c.matches(path+".amiID", pool.AMIID, amiPattern, "an AMI's ID")
	c.matches(path+".rootVolume.kmsKeyARN", pool.RootVolume.KMSKeyARN, kmsARNPattern, "a KMS key's ARN")
	c.matches(path+".iamRole", pool.IAMRole, iamNamePattern, "a role's name")
	c.matches(path+".iamProfile", pool.IAMProfile, iamNamePattern, "an instance profile's name")
	c.oneOf(path+".metadataService.authentication", pool.MetadataService.Authentication, "Optional", "Required")
	c.errorIf(pool.IAMRole != "" && pool.IAMProfile != "", path+".iamRole",
		"it cannot be given with iamProfile, which has its own role")
	c.distinct(path+".zones", pool.Zones)
	for i, zone := range pool.Zones {
		if regionPattern.MatchString(aws.Region) && (!strings.HasPrefix(zone, aws.Region) || zone == aws.Region) {
			c.Source.Errorf(document.Index(path+".zones", i), "%.60q is not a zone of %s", zone, aws.Region)
		}
	}
	groups, groupsPath := pool.AdditionalSecurityGroupIDs, path+".additionalSecurityGroupIDs"
	c.ids(groupsPath, groups, groupIDPattern, "a security group's ID")
	c.errorIf(len(groups) > maxExtraGroups, groupsPath, "at most %d are allowed", maxExtraGroups)
	c.errorIf(len(groups) > 0 && len(aws.VPC.Subnets) == 0, groupsPath,
		"existing groups need existing subnets, in platform.aws.vpc.subnets")
}

// WithDefaults fills in openshift-install's size and type.
func (v EBSVolume) WithDefaults() EBSVolume {
	v.SizeGiB, v.Type = cmp.Or(v.SizeGiB, 120), cmp.Or(v.Type, "gp3")
	return v
}

// Check reports each field that EC2 would refuse, with the reason.
func (v EBSVolume) Check(report func(field, fault string)) {
	types := []string{"gp3", "gp2", "io1", "io2", "standard"}
	provisioned := v.Type == "io1" || v.Type == "io2"
	rules := []struct {
		broken         bool
		field, message string
	}{
		{v.SizeGiB < 0, "size", "it cannot be negative"},
		{!slices.Contains(types, v.Type), "type", fmt.Sprintf("it must be %s, not %.60q", alternatives(types), v.Type)},
		{v.IOPS < 0, "iops", "it cannot be negative"},
		{provisioned && v.IOPS == 0, "iops", "it is required for a volume of type " + v.Type},
		{!provisioned && v.Type != "gp3" && v.IOPS != 0, "iops", "it applies only to gp3, io1 and io2 volumes"},
		{v.Type != "gp3" && v.Throughput != 0, "throughput", "it applies only to gp3 volumes"},
		{v.Throughput != 0 && (v.Throughput < 125 || v.Throughput > 2000), "throughput", "it must be from 125 to 2000 MiB/s"},
	}
	for _, rule := range rules {
		if rule.broken {
			report(rule.field, rule.message)
		}
	}
}
