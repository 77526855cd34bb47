// Package aws is everything that provisioner does in AWS without a backend:
// logging in, preflight, staging bootstrap.ign, and finding and removing what
// belongs to a cluster.
package aws

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/efs"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/samber/lo"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/redact"
)

const (
	responseTimeout = time.Minute
	idleConnections = 32
)

// Cloud is one cluster's place in AWS. Its clients retry throttling and passing
// faults, and nothing else.
type Cloud struct {
	EC2        *ec2.Client
	ELB        *elb.Client
	ClassicELB *classic.Client
	IAM        *iam.Client
	S3         *s3.Client
	Route53    *route53.Client
	// PrivateRoute53 acts under hostedZoneRole. Without one it is Route53.
	PrivateRoute53 *route53.Client

	efs     *efs.Client
	sts     *sts.Client
	quotas  *servicequotas.Client
	tagging *tagging.Client
	// globalTagging indexes hosted zones and instance profiles.
	globalTagging *tagging.Client

	id      cluster.Identity
	config  sdk.Config
	log     *slog.Logger
	secrets *redact.Set

	caller memo[*sts.GetCallerIdentityOutput]
	// Scans of the whole account, which are made once for a destroy.
	users   userScan
	domains memo[[]string]
	// previewed is the last full listing that no sweep has used.
	previewed atomic.Pointer[search]
	// regionChecked holds the regions that the check could not ask.
	regionChecked memo[[]model.Unseen]
	// noGlobalIndex says why that index is not asked again.
	noGlobalIndex atomic.Pointer[string]
	// unseenRecords says why DNS records may be missed, which only a first listing shows.
	unseenRecords atomic.Pointer[string]
	// disks holds the IDs of the disks whose machines this process has ended.
	disks sync.Map

	// server offers our credentials to the child processes that know serverToken.
	mu          sync.Mutex
	server      *http.Server
	serverToken string
}

var _ cloud.Cloud = (*Cloud)(nil)

// Open logs in by the AWS credential chain. It asks no service anything, except
// what the chain itself needs.
func Open(ctx context.Context, id cluster.Identity, log *slog.Logger, secrets *redact.Set) (*Cloud, error) {
	if err := cluster.ValidateInfraID(id.InfraID); err != nil {
		return nil, err
	}
	return connect(ctx, id, log, secrets)
}

func connect(ctx context.Context, id cluster.Identity, log *slog.Logger, secrets *redact.Set) (*Cloud, error) {
	if id.Region == "" {
		return nil, model.Refuse("no AWS region was given")
	}
	c := &Cloud{id: id, log: log, secrets: secrets}
	httpClient := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.ResponseHeaderTimeout = responseTimeout
		t.MaxIdleConnsPerHost = idleConnections
	})
	var err error
	c.config, err = config.LoadDefaultConfig(ctx, append(c.credentialOptions(),
		config.WithRegion(id.Region), config.WithHTTPClient(httpClient),
		config.WithRetryer(newRetryer), config.WithLogger(logging.Nop{}))...)
	if err != nil {
		return nil, model.Refuse("read the AWS configuration: %w", err)
	}
	c.config.RetryMaxAttempts = 0 // a low AWS_MAX_ATTEMPTS would undo newRetryer
	c.config.Credentials = watchedCredentials{c.config.Credentials, secrets}
	if _, err := c.config.Credentials.Retrieve(ctx); err != nil {
		return nil, cmp.Or(context.Cause(ctx), loginFailure(err))
	}
	c.makeClients()
	return c, nil
}

// loginFailure tells an outage from a lack of credentials. The chain ends at the
// instance metadata service, which most machines cannot reach.
func loginFailure(err error) error {
	if call, ok := errors.AsType[*smithy.OperationError](err); ok && call.Service() != "ec2imds" && model.IsOutage(err) {
		return failure("get AWS credentials", err)
	}
	return model.Refuse("no usable AWS credentials: %w; %s", err, credentialsRemedy)
}

func (c *Cloud) makeClients() {
	cfg, home := c.config, partitionOf(c.id.Region)
	c.EC2 = ec2.NewFromConfig(cfg, func(o *ec2.Options) { c.override("ec2", &o.BaseEndpoint) })
	c.ELB = elb.NewFromConfig(cfg, func(o *elb.Options) { c.override("elasticloadbalancing", &o.BaseEndpoint) })
	c.ClassicELB = classic.NewFromConfig(cfg, func(o *classic.Options) { c.override("elasticloadbalancing", &o.BaseEndpoint) })
	c.efs = efs.NewFromConfig(cfg, func(o *efs.Options) { c.override("elasticfilesystem", &o.BaseEndpoint) })
	c.sts = sts.NewFromConfig(cfg, func(o *sts.Options) { c.override("sts", &o.BaseEndpoint) })
	c.quotas = servicequotas.NewFromConfig(cfg, func(o *servicequotas.Options) { c.override("servicequotas", &o.BaseEndpoint) })
	c.tagging = tagging.NewFromConfig(cfg, func(o *tagging.Options) { c.override("tagging", &o.BaseEndpoint) })
	c.globalTagging = c.tagging
	if home.dnsRegion != c.id.Region {
		c.globalTagging = tagging.NewFromConfig(cfg, func(o *tagging.Options) { o.Region = home.dnsRegion })
	}
	c.S3 = s3.NewFromConfig(cfg, func(o *s3.Options) {
		c.override("s3", &o.BaseEndpoint)
		o.UsePathStyle = o.BaseEndpoint != nil // an endpoint of one's own rarely has wildcard DNS
		// Checksum headers would be signed into the URL, and Ignition sends none.
		o.ResponseChecksumValidation = sdk.ResponseChecksumValidationWhenRequired
	})
	// With an endpoint of one's own, the SDK signs for the client's region, and
	// a global service accepts only its home.
	c.IAM = iam.NewFromConfig(cfg, func(o *iam.Options) {
		c.override("iam", &o.BaseEndpoint)
		o.Region = home.iamRegion
	})
	dns := func(o *route53.Options) {
		c.override("route53", &o.BaseEndpoint)
		o.Region = home.dnsRegion
	}
	c.Route53 = route53.NewFromConfig(cfg, dns)
	c.PrivateRoute53 = c.Route53
	if role := c.id.HostedZoneRole; role != "" {
		cfg.Credentials = watchedCredentials{sdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(c.sts, role), renewEarly), c.secrets}
		c.PrivateRoute53 = route53.NewFromConfig(cfg, dns)
	}
}

// override applies serviceEndpoints, which beats the environment's endpoints.
func (c *Cloud) override(service string, endpoint **string) {
	for name, address := range c.id.Endpoints {
		if strings.EqualFold(name, service) {
			*endpoint = &address
		}
	}
}

// Account returns the ID of the account that the credentials act in.
func (c *Cloud) Account(ctx context.Context) (string, error) {
	caller, err := c.whoAmI(ctx)
	return text(lo.FromPtr(caller).Account), err
}

func (c *Cloud) whoAmI(ctx context.Context) (*sts.GetCallerIdentityOutput, error) {
	return c.caller.get(func() (*sts.GetCallerIdentityOutput, error) {
		caller, err := c.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
		if ErrorCode(err) != "" && !isTransient(err) {
			return nil, model.Refuse("AWS refuses the credentials: %w; %s", concise(err), credentialsRemedy)
		}
		return caller, failure("ask AWS whose credentials these are", err)
	})
}

// partition has its name in ARNs, and the regions in which the global services live.
type partition struct{ name, iamRegion, dnsRegion string }

func partitionOf(region string) partition {
	for prefix, p := range map[string]partition{
		"us-gov-":  {"aws-us-gov", "us-gov-west-1", "us-gov-west-1"},
		"cn-":      {"aws-cn", "cn-north-1", "cn-northwest-1"},
		"us-iso-":  {"aws-iso", "us-iso-east-1", "us-iso-east-1"},
		"us-isob-": {"aws-iso-b", "us-isob-east-1", "us-isob-east-1"},
		"us-isof-": {"aws-iso-f", "us-isof-south-1", "us-isof-south-1"},
		"eu-isoe-": {name: "aws-iso-e"},
		"eusc-":    {name: "aws-eusc"},
	} {
		if strings.HasPrefix(region, prefix) {
			return partition{p.name, cmp.Or(p.iamRegion, region), cmp.Or(p.dnsRegion, region)}
		}
	}
	return partition{"aws", "us-east-1", "us-east-1"}
}
