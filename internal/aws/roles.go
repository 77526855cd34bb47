package aws

import (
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
	f := w.tagged(kindProfile, name, name, fromIAM(out.InstanceProfile.Tags))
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
	f := w.tagged(kindRole, name, name, fromIAM(out.Role.Tags))
	if f.whose < shared {
		return nil
	}
	if use := lo.FromPtr(out.Role.RoleLastUsed); f.whose == ours && time.Since(lo.FromPtr(use.LastUsedDate)) < recentUse {
		w.locked(func() { w.hints.roleUse[text(use.Region)] = name })
	}
	pages := iam.NewListInstanceProfilesForRolePaginator(w.IAM, &iam.ListInstanceProfilesForRoleInput{RoleName: &name})
	profiles, err := Collect(ctx, pages, func(p *iam.ListInstanceProfilesForRoleOutput) []string {
		return convert(p.InstanceProfiles, func(p types.InstanceProfile) string { return text(p.InstanceProfileName) })
	})
	if err != nil {
		return unlessGone(err)
	}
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
	detach := together(
		removeEach(profiles, func(profile string) step { return s.removeFromProfile(name, profile) }),
		removeEach(inline, func(policy string) step {
			return call(s.IAM.DeleteRolePolicy, &iam.DeleteRolePolicyInput{RoleName: &name, PolicyName: &policy})
		}),
		removeEach(attached, func(policy types.AttachedPolicy) step {
			return call(s.IAM.DetachRolePolicy, &iam.DetachRolePolicyInput{RoleName: &name, PolicyArn: policy.PolicyArn})
		}))
	return inOrder(detach, call(s.IAM.DeleteRole, &iam.DeleteRoleInput{RoleName: &name}))(ctx)
}
