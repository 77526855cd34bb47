package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"provisioner/internal/parallel"
)

// listUsers comes after the instances, whose end calls for a last look.
func (s *search) listUsers(ctx context.Context) error {
	names, err := s.scannedUsers(ctx)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, parallelReads, sortedSet(append(names, s.indexedNames("iam", "user/")...)), func(ctx context.Context, name string) error {
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: &name})
		if err != nil {
			return unlessGone(err)
		}
		f := found{Item: resource(kindUser, name, name), claim: s.judge(fromIAM(out.User.Tags))}
		f.ByCluster = true
		f.untag = func(ctx context.Context, keys []string) error {
			return only(s.IAM.UntagUser(ctx, &iam.UntagUserInput{UserName: &name, TagKeys: keys}))
		}
		f.Remove = func(ctx context.Context) error { return s.deleteUser(ctx, name) }
		s.add(f)
		return nil
	})
}

// listAndRemove removes each entry of a listing.
func listAndRemove[Page, Options, Entry any](pages Paginator[Page, Options], entries func(*Page) []Entry, remove func(context.Context, Entry) error) func(context.Context) error {
	return func(ctx context.Context) error {
		all, err := Collect(ctx, pages, entries)
		if err != nil {
			return err
		}
		return removeEach(all, remove)(ctx)
	}
}

func (s *search) deleteUser(ctx context.Context, name string) error {
	err := parallel.Run(ctx,
		listAndRemove(iam.NewListAccessKeysPaginator(s.IAM, &iam.ListAccessKeysInput{UserName: &name}),
			func(p *iam.ListAccessKeysOutput) []types.AccessKeyMetadata { return p.AccessKeyMetadata },
			func(ctx context.Context, key types.AccessKeyMetadata) error {
				return only(s.IAM.DeleteAccessKey(ctx, &iam.DeleteAccessKeyInput{UserName: &name, AccessKeyId: key.AccessKeyId}))
			}),
		listAndRemove(iam.NewListUserPoliciesPaginator(s.IAM, &iam.ListUserPoliciesInput{UserName: &name}),
			func(p *iam.ListUserPoliciesOutput) []string { return p.PolicyNames },
			func(ctx context.Context, policy string) error {
				return only(s.IAM.DeleteUserPolicy(ctx, &iam.DeleteUserPolicyInput{UserName: &name, PolicyName: &policy}))
			}))
	if err != nil {
		return err
	}
	deletion := &iam.DeleteUserInput{UserName: &name}
	if _, err := s.IAM.DeleteUser(ctx, deletion); ErrorCode(err) != "DeleteConflict" {
		return err
	}
	// The operator sets neither of these, so their permissions are rarely needed.
	err = parallel.Run(ctx,
		listAndRemove(iam.NewListAttachedUserPoliciesPaginator(s.IAM, &iam.ListAttachedUserPoliciesInput{UserName: &name}),
			func(p *iam.ListAttachedUserPoliciesOutput) []types.AttachedPolicy { return p.AttachedPolicies },
			func(ctx context.Context, policy types.AttachedPolicy) error {
				return only(s.IAM.DetachUserPolicy(ctx, &iam.DetachUserPolicyInput{UserName: &name, PolicyArn: policy.PolicyArn}))
			}),
		listAndRemove(iam.NewListGroupsForUserPaginator(s.IAM, &iam.ListGroupsForUserInput{UserName: &name}),
			func(p *iam.ListGroupsForUserOutput) []types.Group { return p.Groups },
			func(ctx context.Context, group types.Group) error {
				return only(s.IAM.RemoveUserFromGroup(ctx, &iam.RemoveUserFromGroupInput{UserName: &name, GroupName: group.GroupName}))
			}))
	if isDenied(err) { // the conflict may only be IAM lagging behind the deletions above
		return inUse("DeleteConflict, and then %v", err)
	} else if err != nil {
		return err
	}
	return only(s.IAM.DeleteUser(ctx, deletion))
}
