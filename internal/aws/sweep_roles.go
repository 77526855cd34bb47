package aws

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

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
	w := &roleWalk{search: s, seen: map[string]bool{}, ownProfiles: named("-profile")}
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
	seen        map[string]bool
	ownProfiles []string
}

func (w *roleWalk) firstVisit(kind, name string) bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	first := !w.seen[kind+name]
	w.seen[kind+name] = true
	return first
}

// isOwnProfile is true for a profile that has one of our names and is ours.
func (w *roleWalk) isOwnProfile(name string) bool {
	w.lock.Lock()
	defer w.lock.Unlock()
	return slices.Contains(w.ownProfiles, name) && slices.ContainsFunc(w.items, func(item sweep.Item) bool {
		return item.Kind == kindProfile && item.ID == name && item.Remove != nil && !item.Shared
	})
}

func (w *roleWalk) profile(ctx context.Context, name string) error {
	if !w.firstVisit(kindProfile, name) {
		return nil
	}
	out, err := w.IAM.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err != nil {
		return unlessGone(err)
	}
	f := found{Item: resource(kindProfile, name, name), claim: w.judge(fromIAM(out.InstanceProfile.Tags)), facts: *out.InstanceProfile}
	if slices.Contains(w.ownProfiles, name) {
		f.claim = f.claim.presumed("untagged, and named for the cluster")
	}
	f.Bootstrap = w.isBootstrapName(name)
	f.untag = func(ctx context.Context, keys []string) error {
		return only(w.IAM.UntagInstanceProfile(ctx, &iam.UntagInstanceProfileInput{InstanceProfileName: &name, TagKeys: keys}))
	}
	roles := convert(out.InstanceProfile.Roles, func(r types.Role) string { return text(r.RoleName) })
	if f.claim.standing < shared {
		f.Before = keys(kindRole, roles...)
		f.Obstacle = "it does not belong to this cluster, and holds one of the cluster's roles; take the role out of it"
		w.add(f)
		return nil
	}
	f.Remove = func(ctx context.Context) error {
		for _, role := range roles {
			_, err := w.IAM.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &name, RoleName: &role})
			if unlessGone(err) != nil {
				return err
			}
		}
		return only(w.IAM.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: &name}))
	}
	w.add(f)
	return parallel.Each(ctx, parallelReads, roles, w.role)
}

func (w *roleWalk) role(ctx context.Context, name string) error {
	if !w.firstVisit(kindRole, name) {
		return nil
	}
	return w.optional(kindRole, func(ctx context.Context) error { return w.readRole(ctx, name) })(ctx)
}

func (w *roleWalk) readRole(ctx context.Context, name string) error {
	out, err := w.IAM.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return unlessGone(err)
	}
	f := found{Item: resource(kindRole, name, name), claim: w.judge(fromIAM(out.Role.Tags)), facts: *out.Role}
	if f.claim.standing < shared {
		return nil
	}
	if use := out.Role.RoleLastUsed; f.claim.standing == ours && use != nil && use.LastUsedDate != nil && time.Since(*use.LastUsedDate) < recentUse {
		w.lock.Lock()
		w.hints.roleUse[text(use.Region)] = name
		w.lock.Unlock()
	}
	pages := iam.NewListInstanceProfilesForRolePaginator(w.IAM, &iam.ListInstanceProfilesForRoleInput{RoleName: &name})
	profiles, err := Collect(ctx, pages, func(p *iam.ListInstanceProfilesForRoleOutput) []string {
		return convert(p.InstanceProfiles, func(p types.InstanceProfile) string { return text(p.InstanceProfileName) })
	})
	if err != nil {
		return unlessGone(err)
	}
	f.Bootstrap = w.isBootstrapName(name)
	f.untag = func(ctx context.Context, keys []string) error {
		return only(w.IAM.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &name, TagKeys: keys}))
	}
	// A role of another name is found only through our profile, and so goes
	// first; a profile of another name may be found only through its role.
	var held []string
	for _, profile := range profiles {
		if f.claim.standing == shared || w.isOwnProfile(profile) {
			f.ProvenBy, held = append(f.ProvenBy, keys(kindProfile, profile)...), append(held, profile)
		} else {
			f.After = append(f.After, keys(kindProfile, profile)...)
		}
	}
	f.Remove = func(ctx context.Context) error { return w.deleteRole(ctx, name, held) }
	w.add(f)
	if f.claim.standing == shared {
		return nil
	}
	return parallel.Each(ctx, parallelReads, profiles, w.profile)
}

func (s *search) deleteRole(ctx context.Context, name string, profiles []string) error {
	inline, err := Collect(ctx, iam.NewListRolePoliciesPaginator(s.IAM, &iam.ListRolePoliciesInput{RoleName: &name}),
		func(p *iam.ListRolePoliciesOutput) []string { return p.PolicyNames })
	if err != nil {
		return err
	}
	attached, err := Collect(ctx, iam.NewListAttachedRolePoliciesPaginator(s.IAM, &iam.ListAttachedRolePoliciesInput{RoleName: &name}),
		func(p *iam.ListAttachedRolePoliciesOutput) []types.AttachedPolicy { return p.AttachedPolicies })
	if err != nil {
		return err
	}
	err = parallel.Run(ctx,
		removeEach(profiles, func(ctx context.Context, profile string) error {
			return only(s.IAM.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &profile, RoleName: &name}))
		}),
		removeEach(inline, func(ctx context.Context, policy string) error {
			return only(s.IAM.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &name, PolicyName: &policy}))
		}),
		removeEach(attached, func(ctx context.Context, policy types.AttachedPolicy) error {
			return only(s.IAM.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &name, PolicyArn: policy.PolicyArn}))
		}))
	if err != nil {
		return err
	}
	return only(s.IAM.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &name}))
}

func removeEach[T any](parts []T, remove func(context.Context, T) error) func(context.Context) error {
	return func(ctx context.Context) error {
		return parallel.Each(ctx, parallelReads, parts, func(ctx context.Context, part T) error { return unlessGone(remove(ctx, part)) })
	}
}
