package aws

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/redact"
	"provisioner/internal/sweep"
)

// List returns the clusters that own something in a region, sorted by ID.
func List(ctx context.Context, region string, log *slog.Logger, secrets *redact.Set) ([]cloud.Summary, error) {
	c, err := connect(ctx, cluster.Identity{Platform: cluster.PlatformAWS, Region: region}, log, secrets)
	if err != nil {
		return nil, err
	}
	summaries, err := c.list(ctx)
	return summaries, failure("list the clusters in "+region, err)
}

func (c *Cloud) list(ctx context.Context) ([]cloud.Summary, error) {
	var (
		instances []types.Instance
		groups    []types.SecurityGroup
		tagged    []types.TagDescription
		others    []indexed
	)
	anyCluster := []string{clusterTagPrefix + "*", providerTagPrefix + "*"}
	err := parallel.Run(ctx,
		func(ctx context.Context) (err error) {
			instances, err = ec2Instances.describe(ctx, c.EC2, Filter("tag-key", anyCluster...))
			return err
		},
		func(ctx context.Context) (err error) {
			groups, err = ec2Groups.describe(ctx, c.EC2, Filter("tag-key", anyCluster...))
			return err
		},
		func(ctx context.Context) (err error) {
			tagged, err = c.describeTags(ctx, Filter("key", anyCluster...), Filter("value", Owned))
			return err
		},
		func(ctx context.Context) (err error) {
			others, err = readIndex(ctx, c.tagging, tagging.GetResourcesInput{ResourceTypeFilters: []string{"s3", "elasticloadbalancing", "elasticfilesystem", "backup", "fsx", "rds"}})
			return err
		})
	if err != nil {
		return nil, err
	}
	seen := taggedClusters{}
	for _, tag := range tagged {
		seen.note(tags{text(tag.Key): text(tag.Value)})
	}
	for _, r := range others {
		seen.note(r.tags)
	}
	for _, group := range groups {
		seen.note(fromEC2(group.Tags))
	}
	for _, instance := range instances {
		if alive(instance) {
			seen.note(fromEC2(instance.Tags))
		}
	}
	summaries := []cloud.Summary{}
	for _, id := range slices.Sorted(maps.Keys(seen)) {
		summary := summarise(owner{infraID: id}, instances)
		if !seen[id] {
			continue
		}
		if summary.Machines == 0 {
			s, err := c.observe(ctx, owner{infraID: id}, regional)
			if err != nil {
				return nil, err
			}
			state := sweep.Policy{}.State(s.listing())
			summary.DataOnly = !slices.ContainsFunc(state.Resources, func(r model.Resource) bool { return !r.Shared })
			if summary.DataOnly {
				record, err := c.taggedRecordBucket(ctx, id)
				if err != nil {
					return nil, err
				}
				if summary.DataOnly = record == nil; summary.DataOnly && len(state.Kept) == 0 {
					continue
				}
			}
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}

// taggedClusters holds the IDs that tags name, which an index remembers for a while
// after their deletion. It is false for EKS and kOps, which use the same tag.
type taggedClusters map[string]bool

func (s taggedClusters) note(t tags) {
	for _, key := range []string{"aws:eks:cluster-name", "eks:cluster-name", "KubernetesCluster"} {
		if t[key] != "" {
			s[t[key]] = false
		}
	}
	for key, value := range t {
		if id, ok := clusterOfKey(key); ok && value == Owned && cluster.ValidateInfraID(id) == nil {
			if _, known := s[id]; !known {
				s[id] = true
			}
		}
	}
}

func summarise(o owner, instances []types.Instance) cloud.Summary {
	machines := o.machines(instances)
	summary := cloud.Summary{InfraID: o.infraID, Machines: len(machines)}
	summary.BootstrapRunning = slices.ContainsFunc(machines, func(m model.Machine) bool {
		return m.Role == model.RoleBootstrap && m.State != string(types.InstanceStateNameShuttingDown)
	})
	for _, instance := range instances {
		launched := instance.LaunchTime
		if launched != nil && o.owns(fromEC2(instance.Tags)) && (summary.Created.IsZero() || launched.Before(summary.Created)) {
			summary.Created = *launched
		}
	}
	return summary
}
