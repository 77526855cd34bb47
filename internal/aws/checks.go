package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/preflight"
	"provisioner/internal/shim"
)

const regenerate = " and generate the assets again."

// inspection is one check's view of the cluster, and what it has found.
type inspection struct {
	*Cloud
	d        *cluster.Description
	findings []preflight.Finding
}

func (in *inspection) report(severity preflight.Severity, remedy, format string, args ...any) {
	finding := preflight.Finding{Severity: severity, Message: fmt.Sprintf(format, args...), Remedy: remedy}
	if !slices.Contains(in.findings, finding) {
		in.findings = append(in.findings, finding)
	}
}

func (in *inspection) fail(remedy, format string, args ...any) {
	in.report(preflight.Failure, remedy, format, args...)
}

func (in *inspection) warn(remedy, format string, args ...any) {
	in.report(preflight.Warning, remedy, format, args...)
}

// Checks returns the preflight checks for a resolved description.
func (c *Cloud) Checks(a *assets.Assets, d *cluster.Description) []preflight.Check {
	check := func(name string, inspect func(*inspection, context.Context) error) preflight.Check {
		return preflight.Check{Name: name, Run: func(ctx context.Context) ([]preflight.Finding, error) {
			in := &inspection{Cloud: c, d: d}
			err := inspect(in, ctx)
			return in.findings, concise(err)
		}}
	}
	return []preflight.Check{
		check("credentials", (*inspection).checkCredentials),
		check("permissions", (*inspection).checkPermissions),
		check("image", (*inspection).checkImages),
		check("instance-types", (*inspection).checkInstanceTypes),
		check("zones", (*inspection).checkZones),
		check("subnets", (*inspection).checkSubnets),
		check("security-groups", (*inspection).checkExtraGroups),
		check("iam", (*inspection).checkProfiles),
		check("hosted-zone", (*inspection).checkHostedZones),
		check("api-name", (*inspection).checkAPINames),
		check("bucket", (*inspection).checkBucket),
		check("quota", (*inspection).checkQuotas),
		{Name: "shim", Run: func(ctx context.Context) ([]preflight.Finding, error) {
			spec, err := c.shimSpec(ctx, d, a.BootstrapIgnition)
			if err != nil {
				return nil, err
			}
			return shim.Check(spec).Run(ctx)
		}},
	}
}

func (in *inspection) checkCredentials(ctx context.Context) error {
	_, err := in.whoAmI(ctx)
	if _, refused := errors.AsType[*model.ConfigError](err); refused {
		in.fail("Log in again, or choose other credentials with AWS_PROFILE.", "AWS refuses the credentials: %s", ErrorCode(err))
		return nil
	} else if err != nil {
		return err
	}
	current, err := in.credentialsLasting(ctx, timeToFetch)
	if left := time.Until(current.Expires); err == nil && current.CanExpire && left < timeToFetch {
		in.warn("Use a session that lasts at least 30 minutes.",
			"the AWS session ends in %s, and with it the signed URL by which the bootstrap machine fetches its configuration", max(left, 0).Round(time.Minute))
	}
	if err == nil && current.SessionToken != "" && !current.CanExpire {
		in.report(preflight.Note, "If they run out, set new ones and run the same command.", "the AWS credentials are temporary and cannot be renewed during the run")
	}
	return err
}

func (in *inspection) checkProfiles(ctx context.Context) error {
	for _, profile := range in.d.AWS.Profiles {
		if err := in.checkProfile(ctx, profile); err != nil {
			return err
		}
		if profile.Existing {
			continue
		}
		out, err := in.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: &profile.Role})
		switch {
		case unlessGone(err) != nil:
			return err
		case err != nil && profile.ExistingRole:
			in.fail("Create the role, or correct iamRole"+regenerate, "the IAM role %s does not exist", profile.Role)
		case err == nil && !profile.ExistingRole && !in.owner().owns(TagMap(out.Role.Tags)):
			in.fail("Delete the role if it is a leftover, or generate the assets again.", "an IAM role named %s exists and is not this cluster's", profile.Role)
		}
	}
	return nil
}

func (in *inspection) checkProfile(ctx context.Context, profile cluster.Profile) error {
	out, err := in.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &profile.Name})
	switch {
	case err != nil && IsNotFound(err) && profile.Existing:
		in.fail("Create the profile, or correct iamProfile"+regenerate, "the instance profile %s does not exist", profile.Name)
	case err != nil:
		return unlessGone(err)
	case profile.Existing && len(out.InstanceProfile.Roles) == 0:
		in.fail("Add a role to the profile.", "the instance profile %s holds no role", profile.Name)
	case !profile.Existing && slices.Contains([]whose{theirs, shared}, in.owner().judge(TagMap(out.InstanceProfile.Tags)).whose):
		in.fail("Delete the profile if it is a leftover, or generate the assets again.", "an instance profile named %s exists and is not this cluster's", profile.Name)
	}
	return nil
}

func (in *inspection) checkBucket(ctx context.Context) error {
	name := in.d.AWS.BootstrapBucket
	judged, exists, err := in.bootstrapBucketOwner(ctx, name)
	if err != nil {
		return err
	}
	if !exists {
		// Another account's bucket answers 403, and one in another region 301.
		_, err = in.S3.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &name})
		exists = hasStatus(err, http.StatusForbidden, http.StatusMovedPermanently)
	}
	if exists && judged.whose != ours {
		in.fail("Generate the assets again, which draws a new infrastructure ID.", "the bucket name %s is taken, and the bucket is not this cluster's", name)
		return nil
	}
	return unlessGone(err)
}

// neededActions returns the changes that either backend makes for a description,
// and what it takes to remove the same cluster. A missing read shows at once by
// itself; a missing write, only halfway through.
func neededActions(d *cluster.Description) (toApply, toDestroy []string) {
	a := d.AWS
	ownZone, hasRecords := a.DNS.PrivateZoneID == "", len(a.DNS.Records) > 0
	ownProfiles := lo.Reject(a.Profiles, func(p cluster.Profile, _ int) bool { return p.Existing })
	ownRoles := lo.Reject(ownProfiles, func(p cluster.Profile, _ int) bool { return p.ExistingRole })
	for _, row := range []struct {
		needed                  bool
		service, apply, destroy string
	}{
		{true, "ec2", "AuthorizeSecurityGroupIngress CreateSecurityGroup CreateTags DeleteSecurityGroup RunInstances TerminateInstances",
			"DeleteNetworkInterface DeleteTags DeleteVolume DescribeInstanceAttribute DescribeTags RevokeSecurityGroupIngress"},
		{true, "elasticloadbalancing", `AddTags CreateListener CreateLoadBalancer CreateTargetGroup DeregisterTargets
			ModifyLoadBalancerAttributes ModifyTargetGroupAttributes RegisterTargets`, "DeleteLoadBalancer DeleteTargetGroup"},
		{true, "s3", `CreateBucket DeleteBucket DeleteObjectVersion GetBucketTagging GetObject ListAllMyBuckets ListBucketVersions
			PutBucketTagging PutObject`, ""},
		{true, "iam", "PassRole", ""},
		{true, "tag", "", "GetResources"},
		{!a.VPC.Existing, "ec2", `AllocateAddress AssociateRouteTable AttachInternetGateway CreateInternetGateway CreateNatGateway
			CreateRoute CreateRouteTable CreateSubnet CreateVpc CreateVpcEndpoint ModifyVpcAttribute`,
			`DeleteInternetGateway DeleteNatGateway DeleteRouteTable DeleteSubnet DeleteVpc DeleteVpcEndpoints
			DetachInternetGateway DisassociateRouteTable ReleaseAddress`},
		{a.ImageCopy != nil, "ec2", "CopyImage", ""},
		{ownZone, "route53", "", "DeleteHostedZone"},
		{len(ownProfiles) > 0, "iam", "AddRoleToInstanceProfile CreateInstanceProfile TagInstanceProfile",
			"DeleteInstanceProfile RemoveRoleFromInstanceProfile"},
		{len(ownRoles) > 0, "iam", "CreateRole PutRolePolicy TagRole", "DeleteRole DeleteRolePolicy"},
		{ownZone && hasRecords, "route53", "CreateHostedZone", ""},
		// A hostedZoneRole serves only the private zone.
		{hasRecords && d.HostedZoneRole == "" || slices.ContainsFunc(a.DNS.Records, isPublic), "route53", "ChangeResourceRecordSets", ""},
		{hasRecords && d.HostedZoneRole == "", "route53", "ChangeTagsForResource", ""},
	} {
		if row.needed {
			action := func(name string) string { return row.service + ":" + name }
			toApply = append(toApply, convert(strings.Fields(row.apply), action)...)
			toDestroy = append(toDestroy, convert(strings.Fields(row.destroy), action)...)
		}
	}
	return toApply, toDestroy
}

// principal returns the user or role whose policies apply, or "" for the root user.
func (in *inspection) principal(ctx context.Context) (string, error) {
	caller, err := in.whoAmI(ctx)
	if err != nil {
		return "", err
	}
	name, err := arn.Parse(text(caller.Arn))
	if err != nil {
		return "", err
	}
	switch kind, rest, _ := strings.Cut(name.Resource, "/"); kind {
	case "root":
		return "", nil
	case "user":
		return name.String(), nil
	case "assumed-role": // whose ARN lacks the role's path
		role, _, _ := strings.Cut(rest, "/")
		out, err := in.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: &role})
		if err != nil {
			return "", err
		}
		return text(out.Role.Arn), nil
	default:
		return "", fmt.Errorf("IAM cannot simulate the policies of %s", name)
	}
}

func (in *inspection) checkPermissions(ctx context.Context) error {
	principal, err := in.principal(ctx)
	if err != nil || principal == "" {
		return err
	}
	client := iam.New(in.IAM.Options(), func(o *iam.Options) { o.Retryer = retry.AddWithMaxAttempts(o.Retryer, advisoryAttempts) })
	toApply, toDestroy := neededActions(in.d)
	pages := iam.NewSimulatePrincipalPolicyPaginator(client, &iam.SimulatePrincipalPolicyInput{
		PolicySourceArn: &principal, ActionNames: slices.Concat(toApply, toDestroy),
		ContextEntries: []types.ContextEntry{{
			ContextKeyName: new("aws:RequestedRegion"), ContextKeyType: types.ContextKeyTypeEnumString, ContextKeyValues: []string{in.id.Region},
		}},
	})
	results, err := Collect[types.EvaluationResult](ctx, pages)
	const later = "A missing permission would show later."
	switch {
	case isUnsupported(err):
		in.warn(later, "not checked, as this IAM endpoint cannot simulate policies")
	case isDenied(err):
		in.warn(later, "not checked, for want of iam:SimulatePrincipalPolicy")
	default:
		in.judgePermissions(principal, toApply, results)
		return err
	}
	return nil
}

func (in *inspection) judgePermissions(principal string, toApply []string, results []types.EvaluationResult) {
	var denied, doubtful, deniedLater []string
	for _, result := range results {
		action := text(result.EvalActionName)
		// The simulator cannot judge conditions, an organisation's least of all.
		conditional := len(result.MissingContextValues) > 0 || result.OrganizationsDecisionDetail != nil && !result.OrganizationsDecisionDetail.AllowedByOrganizations
		switch {
		case result.EvalDecision == types.PolicyEvaluationDecisionTypeAllowed:
		case !slices.Contains(toApply, action):
			deniedLater = append(deniedLater, action)
		case conditional:
			doubtful = append(doubtful, action)
		default:
			denied = append(denied, action)
		}
	}
	const grant = "Grant them; docs/permissions.md has the whole list."
	if len(denied) > 0 {
		in.fail(grant+" If they are granted for certain resources only, pass --skip-preflight permissions.", "%s may not call %s", principal, strings.Join(denied, ", "))
	}
	if len(doubtful) > 0 {
		in.warn("Check the conditions of its policies and of the organisation's.", "%s may be refused %s", principal, strings.Join(doubtful, ", "))
	}
	if len(deniedLater) > 0 {
		in.warn(grant, "%s could not destroy the cluster, for want of %s", principal, strings.Join(deniedLater, ", "))
	}
}
