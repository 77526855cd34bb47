package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	account "provisioner/internal/aws"
	"provisioner/internal/cluster"
	"provisioner/internal/progress"
)

var errNotOurs = errors.New("one of that name exists and is not this cluster's; if nothing uses it, delete it and run again")

func (p *Platform) ensureProfile(ctx context.Context, profile cluster.Profile) error {
	if profile.Existing {
		return nil
	}
	if !profile.ExistingRole {
		if err := settle(ctx, "make the IAM role "+profile.Role, func() error { return p.ensureRole(ctx, profile) }); err != nil {
			return err
		}
	}
	return settle(ctx, "make the instance profile "+profile.Name, func() error { return p.ensureInstanceProfile(ctx, profile) })
}

func (p *Platform) ensureRole(ctx context.Context, profile cluster.Profile) error {
	client := p.cloud().IAM
	found, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: &profile.Role})
	switch {
	case account.IsNotFound(err):
		trust := policy(map[string]any{"Action": "sts:AssumeRole", "Principal": map[string]string{"Service": profile.TrustedService}})
		tags := account.IAMTags(account.OwnedTags(p.job.Description, profile.Role))
		if _, err := client.CreateRole(ctx, &iam.CreateRoleInput{RoleName: &profile.Role, AssumeRolePolicyDocument: trust, Tags: tags}); err != nil {
			return err
		}
		progress.Resource(p.job.Log, "iam-role", profile.Role, progress.Created)
	case err != nil:
		return err
	case !p.ownsIAM(found.Role.Tags):
		return errNotOurs
	}
	_, err = client.PutRolePolicy(ctx, &iam.PutRolePolicyInput{
		RoleName: &profile.Role, PolicyName: &profile.Policy, PolicyDocument: policy(map[string]any{"Action": profile.Actions, "Resource": "*"}),
	})
	return err
}

func (p *Platform) ensureInstanceProfile(ctx context.Context, profile cluster.Profile) error {
	client := p.cloud().IAM
	found, err := client.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &profile.Name})
	switch {
	case account.IsNotFound(err):
		tags := account.IAMTags(account.OwnedTags(p.job.Description, profile.Name))
		if _, err := client.CreateInstanceProfile(ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: &profile.Name, Tags: tags}); err != nil {
			return err
		}
		progress.Resource(p.job.Log, "instance-profile", profile.Name, progress.Created)
	case err != nil:
		return err
	case !p.ownsIAM(found.InstanceProfile.Tags):
		return errNotOurs
	case len(found.InstanceProfile.Roles) > 0:
		return nil
	}
	_, err = client.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &profile.Name, RoleName: &profile.Role})
	if account.ErrorCode(err) == "LimitExceeded" { // a profile holds one role, so this call was a repeat
		return fmt.Errorf("%w: %w", errNotYet, err)
	}
	return err
}

func (p *Platform) ownsIAM(tags []types.Tag) bool {
	return slices.ContainsFunc(tags, func(tag types.Tag) bool {
		return sdk.ToString(tag.Key) == account.ClusterTag(p.infraID()) && sdk.ToString(tag.Value) == account.Owned
	})
}

// policy returns a document that allows one statement.
func policy(statement map[string]any) *string {
	statement["Effect"] = "Allow"
	text, _ := json.Marshal(map[string]any{"Version": "2012-10-17", "Statement": []any{statement}}) // only strings
	return new(string(text))
}
