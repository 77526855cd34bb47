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

	"provisioner/internal/cluster"
)

func actions(service, names string) []string {
	return convert(strings.Fields(names), func(name string) string { return service + ":" + name })
}

// applyActions returns the changes that either backend makes for a description.
// A missing read shows at once by itself; a missing write, only halfway through.
func applyActions(d *cluster.Description) []string {
	a := d.AWS
	all := slices.Concat(
		actions("ec2", "AuthorizeSecurityGroupIngress CreateSecurityGroup CreateTags DeleteSecurityGroup RunInstances TerminateInstances"),
		actions("elasticloadbalancing", "AddTags CreateListener CreateLoadBalancer CreateTargetGroup DeregisterTargets ModifyLoadBalancerAttributes ModifyTargetGroupAttributes RegisterTargets"),
		actions("s3", "CreateBucket DeleteBucket DeleteObjectVersion GetBucketTagging GetObject ListAllMyBuckets ListBucketVersions PutBucketTagging PutObject"),
		actions("iam", "PassRole"))
	if !a.VPC.Existing {
		all = append(all, actions("ec2", `AllocateAddress AssociateRouteTable AttachInternetGateway CreateInternetGateway CreateNatGateway
			CreateRoute CreateRouteTable CreateSubnet CreateVpc CreateVpcEndpoint ModifyVpcAttribute`)...)
	}
	if a.ImageCopy != nil {
		all = append(all, "ec2:CopyImage")
	}
	if slices.ContainsFunc(a.Profiles, func(p cluster.Profile) bool { return !p.Existing }) {
		all = append(all, actions("iam", "AddRoleToInstanceProfile CreateInstanceProfile TagInstanceProfile")...)
	}
	if slices.ContainsFunc(a.Profiles, func(p cluster.Profile) bool { return !p.Existing && !p.ExistingRole }) {
		all = append(all, actions("iam", "CreateRole PutRolePolicy TagRole")...)
	}
	if a.DNS.PrivateZoneID == "" && len(a.DNS.Records) > 0 {
		all = append(all, "route53:CreateHostedZone")
	}
	if len(a.DNS.Records) > 0 && d.HostedZoneRole == "" {
		all = append(all, actions("route53", "ChangeResourceRecordSets ChangeTagsForResource")...)
	} else if slices.ContainsFunc(a.DNS.Records, isPublic) {
		all = append(all, "route53:ChangeResourceRecordSets") // the role serves only the private zone
	}
	return all
}

// destroyActions returns what it takes to remove the same cluster.
func destroyActions(d *cluster.Description) []string {
	all := slices.Concat(
		actions("ec2", "DeleteNetworkInterface DeleteTags DeleteVolume DescribeInstanceAttribute DescribeTags RevokeSecurityGroupIngress"),
		actions("elasticloadbalancing", "DeleteLoadBalancer DeleteTargetGroup"),
		actions("tag", "GetResources"))
	if !d.AWS.VPC.Existing {
		all = append(all, actions("ec2", `DeleteInternetGateway DeleteNatGateway DeleteRouteTable DeleteSubnet DeleteVpc DeleteVpcEndpoints
			DetachInternetGateway DisassociateRouteTable ReleaseAddress`)...)
	}
	if d.AWS.DNS.PrivateZoneID == "" {
		all = append(all, "route53:DeleteHostedZone")
	}
	if slices.ContainsFunc(d.AWS.Profiles, func(p cluster.Profile) bool { return !p.Existing }) {
		all = append(all, actions("iam", "DeleteInstanceProfile RemoveRoleFromInstanceProfile")...)
	}
	if slices.ContainsFunc(d.AWS.Profiles, func(p cluster.Profile) bool { return !p.Existing && !p.ExistingRole }) {
		all = append(all, actions("iam", "DeleteRole DeleteRolePolicy")...)
	}
	return all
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
	toApply := applyActions(in.d)
	pages := iam.NewSimulatePrincipalPolicyPaginator(client, &iam.SimulatePrincipalPolicyInput{
		PolicySourceArn: &principal, ActionNames: slices.Concat(toApply, destroyActions(in.d)),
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
