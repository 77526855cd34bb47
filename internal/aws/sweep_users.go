package aws

import (
	"context"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
)

const usersPerPage = 1000

// scanUsers returns the users that have a tag of ours. The cluster's credential
// operator makes them under names of its own, and no index has their tags.
func (s *survey) scanUsers(ctx context.Context) ([]string, error) {
	pages := iam.NewGetAccountAuthorizationDetailsPaginator(s.IAM,
		&iam.GetAccountAuthorizationDetailsInput{Filter: []types.EntityType{types.EntityTypeUser}, MaxItems: new(int32(usersPerPage))})
	names, err := Collect(ctx, pages, func(p *iam.GetAccountAuthorizationDetailsOutput) (names []string) {
		for _, user := range p.UserDetailList {
			if s.judge(fromIAM(user.Tags)).standing >= shared {
				names = append(names, text(user.UserName))
			}
		}
		return names
	})
	if !isDenied(err) {
		return names, err
	}
	// The permissions that openshift-install asks for allow only a call for each user.
	all, err := Collect(ctx, iam.NewListUsersPaginator(s.IAM, &iam.ListUsersInput{MaxItems: new(int32(usersPerPage))}),
		func(p *iam.ListUsersOutput) []types.User { return p.Users })
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	err = each(ctx, all, func(ctx context.Context, user types.User) error {
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: user.UserName})
		if err == nil && s.judge(fromIAM(out.User.Tags)).standing >= shared {
			mu.Lock()
			defer mu.Unlock()
			names = append(names, text(user.UserName))
		}
		if isDenied(err) { // a user that we may not read is not one that our credentials made
			return nil
		}
		return unlessGone(err)
	})
	return names, err
}

func (s *survey) listUsers(ctx context.Context) error {
	names, err := s.users.get(func() ([]string, error) { return s.scanUsers(ctx) })
	if isDenied(err) {
		s.users.set(nil)
		s.log.Warn("IAM users cannot be listed, so any that the cluster made for itself (credentialsMode Mint) are not found: " + concise(err).Error())
		return nil
	} else if err != nil {
		return err
	}
	names = slices.Concat(names, s.indexedNames("iam", "user/"))
	slices.Sort(names)
	return each(ctx, slices.Compact(names), func(ctx context.Context, name string) error {
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: &name})
		if err != nil {
			return unlessGone(err)
		}
		f := found{Item: resource(kindUser, name, name), claim: s.judge(fromIAM(out.User.Tags))}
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

func (s *survey) deleteUser(ctx context.Context, name string) error {
	err := together(ctx,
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
	err = together(ctx,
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
