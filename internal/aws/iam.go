package aws

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// listRoles fetches roles and profiles by name, and follows each to the other.
// A listing of all roles would carry no tags, and accounts have thousands.
func (s *search) listRoles(ctx context.Context) error {
	parts := []string{"bootstrap", "master", "worker"}
	if s.scope == bootstrapSet {
		parts = parts[:1]
	}
	named := func(suffix string) []string {
		return convert(parts, func(part string) string { return s.infraID + "-" + part + suffix })
	}
	w := &roleWalk{search: s, ownProfiles: named("-profile")}
	err := s.optional(kindProfile, func(ctx context.Context) error {
		return parallel.Each(ctx, parallelReads, append(named("-profile"), s.indexedNames("iam", "instance-profile/")...), w.profile)
	})(ctx)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, parallelReads, append(named("-role"), s.indexedNames("iam", "role/")...), w.role)
}

type roleWalk struct {
	*search
	// seen holds the key of each role and profile that was asked for.
	seen        sync.Map
	ownProfiles []string
}

// isOwnProfile is true for a profile that has one of our names and is ours.
func (w *roleWalk) isOwnProfile(name string) bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	return slices.Contains(w.ownProfiles, name) && slices.ContainsFunc(w.items, func(item found) bool {
		return item.Kind == kindProfile && item.ID == name && item.Remove != nil && !item.Shared
	})
}

func (w *roleWalk) profile(ctx context.Context, name string) error {
	if _, again := w.seen.LoadOrStore(sweep.Key{Kind: kindProfile, ID: name}, true); again {
		return nil
	}
	out, err := w.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err != nil {
		return unlessGone(err)
	}
	f := w.tagged(kindProfile, name, name, TagMap(out.InstanceProfile.Tags))
	if slices.Contains(w.ownProfiles, name) {
		f.presume("untagged, and named for the cluster")
	}
	f.Bootstrap, f.facts = w.isBootstrapName(name), *out.InstanceProfile
	roles := convert(out.InstanceProfile.Roles, func(r types.Role) string { return text(r.RoleName) })
	if f.whose < shared {
		f.Before = keys(kindRole, roles...)
		f.Obstacle = "it does not belong to this cluster, and holds one of the cluster's roles; take the role out of it"
		w.add(f)
		return nil
	}
	f.untag = call(w.IAM.UntagInstanceProfile, &iam.UntagInstanceProfileInput{InstanceProfileName: &name, TagKeys: f.sharedKeys})
	f.Remove = inOrder(
		removeEach(roles, func(role string) step { return w.removeFromProfile(role, name) }),
		call(w.IAM.DeleteInstanceProfile, &iam.DeleteInstanceProfileInput{InstanceProfileName: &name}))
	w.add(f)
	return parallel.Each(ctx, parallelReads, roles, w.role)
}

func (c *Cloud) removeFromProfile(role, profile string) step {
	return call(c.IAM.RemoveRoleFromInstanceProfile, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &profile, RoleName: &role})
}

func (w *roleWalk) role(ctx context.Context, name string) error {
	if _, again := w.seen.LoadOrStore(sweep.Key{Kind: kindRole, ID: name}, true); again {
		return nil
	}
	return w.optional(kindRole, func(ctx context.Context) error { return w.readRole(ctx, name) })(ctx)
}

func (w *roleWalk) readRole(ctx context.Context, name string) error {
	out, err := w.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return unlessGone(err)
	}
	f := w.tagged(kindRole, name, name, TagMap(out.Role.Tags))
	if f.whose < shared {
		return nil
	}
	if use := lo.FromPtr(out.Role.RoleLastUsed); f.whose == ours && time.Since(lo.FromPtr(use.LastUsedDate)) < recentUse {
		w.locked(func() { w.hints.roleUse[text(use.Region)] = name })
	}
	pages := iam.NewListInstanceProfilesForRolePaginator(w.IAM, &iam.ListInstanceProfilesForRoleInput{RoleName: &name})
	holders, err := Collect[types.InstanceProfile](ctx, pages)
	if err != nil {
		return unlessGone(err)
	}
	profiles := convert(holders, func(p types.InstanceProfile) string { return text(p.InstanceProfileName) })
	f.Bootstrap, f.facts = w.isBootstrapName(name), *out.Role
	f.untag = call(w.IAM.UntagRole, &iam.UntagRoleInput{RoleName: &name, TagKeys: f.sharedKeys})
	// A role of another name is found only through our profile, and so goes
	// first; a profile of another name may be found only through its role.
	var held []string
	for _, profile := range profiles {
		if f.whose == shared || w.isOwnProfile(profile) {
			f.ProvenBy, held = append(f.ProvenBy, keys(kindProfile, profile)...), append(held, profile)
		} else {
			f.After = append(f.After, keys(kindProfile, profile)...)
		}
	}
	f.Remove = func(ctx context.Context) error { return w.deleteRole(ctx, name, held) }
	w.add(f)
	if f.whose == shared {
		return nil
	}
	return parallel.Each(ctx, parallelReads, profiles, w.profile)
}

func (s *search) deleteRole(ctx context.Context, name string, profiles []string) error {
	inline := listAndRemove(iam.NewListRolePoliciesPaginator(s.IAM, &iam.ListRolePoliciesInput{RoleName: &name}),
		func(policy string) step {
			return call(s.IAM.DeleteRolePolicy, &iam.DeleteRolePolicyInput{RoleName: &name, PolicyName: &policy})
		})
	attached := listAndRemove(iam.NewListAttachedRolePoliciesPaginator(s.IAM, &iam.ListAttachedRolePoliciesInput{RoleName: &name}),
		func(policy types.AttachedPolicy) step {
			return call(s.IAM.DetachRolePolicy, &iam.DetachRolePolicyInput{RoleName: &name, PolicyArn: policy.PolicyArn})
		})
	leave := removeEach(profiles, func(profile string) step { return s.removeFromProfile(name, profile) })
	return inOrder(together(inline, attached), leave, call(s.IAM.DeleteRole, &iam.DeleteRoleInput{RoleName: &name}))(ctx)
}

const (
	usersPerPage = 1000
	// taggingLag is how long a new user may still get its tags in a second call.
	// It is far more than the clock skew that AWS tolerates.
	taggingLag = time.Hour
)

// userScan is what a command has learnt of the account's IAM users. The cluster's
// credential operator makes some under names of its own, and no index has their tags.
type userScan struct {
	mu sync.Mutex
	// hasOurTag holds every user that need not be read again. It is nil before a scan.
	hasOurTag map[string]bool
	// final is set by a scan that began with no machine left to make more users.
	final  bool
	denied error
}

// scannedUsers returns the users that have a tag of ours. It reads the account's
// users once, and those that are new since then once the machines are gone.
func (s *search) scannedUsers(ctx context.Context) (_ []string, err error) {
	scan, machinesGone := &s.users, len(s.ourMachines()) == 0
	scan.mu.Lock()
	defer scan.mu.Unlock()
	hasOurTag := scan.hasOurTag
	switch {
	case scan.denied != nil:
	case hasOurTag == nil:
		hasOurTag, err = s.readAllUsers(ctx)
	case machinesGone && !scan.final:
		hasOurTag, err = s.readUsersBeyond(ctx, hasOurTag)
	}
	switch {
	case isDenied(err):
		scan.denied = concise(err)
	case err != nil:
		return nil, err
	default:
		scan.hasOurTag, scan.final = hasOurTag, machinesGone
	}
	if scan.denied != nil {
		s.cannotSee(kindUser, "a cluster with credentialsMode Mint makes some for itself: "+scan.denied.Error())
	}
	return lo.FilterKeys(scan.hasOurTag, func(_ string, tagged bool) bool { return tagged }), nil
}

// noteUser leaves out a user that may be about to get its tags.
func (o owner) noteUser(hasOurTag map[string]bool, name *string, created *time.Time, list []types.Tag) {
	whose := o.judge(TagMap(list)).whose
	if whose != unclaimed || created == nil || time.Since(*created) > taggingLag {
		hasOurTag[text(name)] = whose >= shared
	}
}

func (s *search) readAllUsers(ctx context.Context) (map[string]bool, error) {
	pages := iam.NewGetAccountAuthorizationDetailsPaginator(s.IAM,
		&iam.GetAccountAuthorizationDetailsInput{Filter: []types.EntityType{types.EntityTypeUser}, MaxItems: new(int32(usersPerPage))})
	users, err := Collect[types.UserDetail](ctx, pages)
	if isDenied(err) { // the permissions that openshift-install asks for allow only a call for each user
		return s.readUsersBeyond(ctx, nil)
	}
	hasOurTag := map[string]bool{}
	for _, user := range users {
		s.noteUser(hasOurTag, user.UserName, user.CreateDate, user.Tags)
	}
	return hasOurTag, err
}

// readUsersBeyond adds to the known users, with a call for each of the others.
func (s *search) readUsersBeyond(ctx context.Context, known map[string]bool) (map[string]bool, error) {
	users, err := Collect[types.User](ctx, iam.NewListUsersPaginator(s.IAM, &iam.ListUsersInput{MaxItems: new(int32(usersPerPage))}))
	if err != nil {
		return nil, err
	}
	hasOurTag := lo.Assign(known)
	err = parallel.Each(ctx, parallelReads, users, func(ctx context.Context, user types.User) error {
		if _, read := known[text(user.UserName)]; read {
			return nil
		}
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: user.UserName})
		if err != nil && !isDenied(err) { // a user that we may not read is not one that our credentials made
			return unlessGone(err)
		}
		s.locked(func() { s.noteUser(hasOurTag, user.UserName, user.CreateDate, lo.FromPtr(lo.FromPtr(out).User).Tags) })
		return nil
	})
	return hasOurTag, err
}

// listUsers comes after the instances, whose end calls for a last look.
func (s *search) listUsers(ctx context.Context) error {
	if !s.scope.scans() {
		return nil
	}
	names, err := s.scannedUsers(ctx)
	if err != nil {
		return err
	}
	names = sortedSet(append(names, s.indexedNames("iam", "user/")...))
	return parallel.Each(ctx, parallelReads, names, func(ctx context.Context, name string) error {
		out, err := s.IAM.GetUser(ctx, &iam.GetUserInput{UserName: &name})
		if err != nil {
			return unlessGone(err)
		}
		f := s.tagged(kindUser, name, name, TagMap(out.User.Tags))
		f.ByCluster = true
		f.untag = call(s.IAM.UntagUser, &iam.UntagUserInput{UserName: &name, TagKeys: f.sharedKeys})
		f.Remove = func(ctx context.Context) error { return s.deleteUser(ctx, name) }
		s.add(f)
		return nil
	})
}

// listAndRemove removes each entry of a listing.
func listAndRemove[Page, Options, T any](pages Paginator[Page, Options], remove func(T) step) step {
	return func(ctx context.Context) error {
		all, err := Collect[T](ctx, pages)
		return cmp.Or(err, removeEach(all, remove)(ctx))
	}
}

func (s *search) deleteUser(ctx context.Context, name string) error {
	err := parallel.Run(ctx,
		listAndRemove(iam.NewListAccessKeysPaginator(s.IAM, &iam.ListAccessKeysInput{UserName: &name}),
			func(key types.AccessKeyMetadata) step {
				return call(s.IAM.DeleteAccessKey, &iam.DeleteAccessKeyInput{UserName: &name, AccessKeyId: key.AccessKeyId})
			}),
		listAndRemove(iam.NewListUserPoliciesPaginator(s.IAM, &iam.ListUserPoliciesInput{UserName: &name}),
			func(policy string) step {
				return call(s.IAM.DeleteUserPolicy, &iam.DeleteUserPolicyInput{UserName: &name, PolicyName: &policy})
			}))
	if err != nil {
		return err
	}
	deletion := call(s.IAM.DeleteUser, &iam.DeleteUserInput{UserName: &name})
	if err := deletion(ctx); !hasCode(err, "DeleteConflict") {
		return err
	}
	// The operator sets neither of these, so their permissions are rarely needed.
	err = parallel.Run(ctx,
		listAndRemove(iam.NewListAttachedUserPoliciesPaginator(s.IAM, &iam.ListAttachedUserPoliciesInput{UserName: &name}),
			func(policy types.AttachedPolicy) step {
				return call(s.IAM.DetachUserPolicy, &iam.DetachUserPolicyInput{UserName: &name, PolicyArn: policy.PolicyArn})
			}),
		listAndRemove(iam.NewListGroupsForUserPaginator(s.IAM, &iam.ListGroupsForUserInput{UserName: &name}),
			func(group types.Group) step {
				return call(s.IAM.RemoveUserFromGroup, &iam.RemoveUserFromGroupInput{UserName: &name, GroupName: group.GroupName})
			}))
	if isDenied(err) { // the conflict may only be IAM lagging behind the deletions above
		return inUse("DeleteConflict, and then %v", err)
	} else if err != nil {
		return err
	}
	return deletion(ctx)
}
