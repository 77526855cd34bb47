package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
)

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
	results, err := Collect(ctx, pages, func(p *iam.SimulatePrincipalPolicyOutput) []types.EvaluationResult { return p.EvaluationResults })
	const later = "A missing permission would show later."
	switch {
	case isUnsupported(err):
		in.warn(later, "not checked, as this IAM endpoint cannot simulate policies")
		return nil
	case isDenied(err):
		in.warn(later, "not checked, for want of iam:SimulatePrincipalPolicy")
		return nil
	}
	in.judgePermissions(principal, toApply, results)
	return err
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
