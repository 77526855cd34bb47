//go:build e2e

package moto

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"provisioner/internal/sandbox"
)

func TestSnapshotShowsChangesToIdentitiesAndBuckets(t *testing.T) {
	ctx := t.Context()
	c := must(Start(ctx, Options{}))
	defer c.Close()
	name, tags := new("own"), map[string]string{"team": "a"}
	document := new(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"ec2:RunInstances","Resource":"*"}]}`)
	policy := new("arn:aws:iam::" + Account + ":policy/own")

	before := must(c.Snapshot(ctx))
	wantSeen := func(step string, added, changed int, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v", step, err)
		}
		after := must(c.Snapshot(ctx))
		if d := sandbox.Compare(before, after); len(d.Added) != added || len(d.Changed) != changed || len(d.Removed) > 0 {
			t.Errorf("%s: want %d added and %d changed, got:\n%s", step, added, changed, d)
		}
		before = after
	}
	_, err := c.IAM.CreateRole(ctx, &iam.CreateRoleInput{RoleName: name, AssumeRolePolicyDocument: new("{}"), Path: new("/copies/3/")})
	wantSeen("a crowd of roles", 3, 0, err)
	_, err = c.IAM.TagRole(ctx, &iam.TagRoleInput{RoleName: name, Tags: tagList[iamtypes.Tag](tags)})
	wantSeen("a role's tag", 0, 1, err)
	_, err = c.IAM.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: name, PolicyName: name, PolicyDocument: document})
	wantSeen("a role's inline policy", 0, 1, err)
	_, err = c.IAM.CreatePolicy(ctx, &iam.CreatePolicyInput{PolicyName: name, PolicyDocument: document})
	wantSeen("a managed policy", 1, 0, err)
	_, err = c.IAM.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: name, PolicyArn: policy})
	wantSeen("its attachment", 0, 1, err)
	_, err = c.IAM.CreateInstanceProfile(ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: name})
	wantSeen("a profile", 1, 0, err)
	_, err = c.IAM.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: name, RoleName: name})
	wantSeen("a profile's role", 0, 1, err)
	_, err = c.IAM.CreateUser(ctx, &iam.CreateUserInput{UserName: name})
	wantSeen("a user", 1, 0, err)
	_, err = c.IAM.TagUser(ctx, &iam.TagUserInput{UserName: name, Tags: tagList[iamtypes.Tag](tags)})
	wantSeen("a user's tag", 0, 1, err)
	_, err = c.IAM.PutUserPolicy(ctx, &iam.PutUserPolicyInput{UserName: name, PolicyName: name, PolicyDocument: document})
	wantSeen("a user's policy", 0, 1, err)
	_, err = c.S3.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: name})
	wantSeen("a bucket without tags", 1, 0, err)
	_, err = c.S3.PutBucketTagging(ctx, &s3.PutBucketTaggingInput{Bucket: name, Tagging: &s3types.Tagging{TagSet: tagList[s3types.Tag](tags)}})
	wantSeen("a bucket's tag", 0, 1, err)
}
