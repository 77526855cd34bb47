package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
)

const (
	clusterTagPrefix  = "kubernetes.io/cluster/"
	providerTagPrefix = "sigs.k8s.io/cluster-api-provider-aws/cluster/"
	// uuidTag holds the cluster's UUID on what old releases made.
	uuidTag = "openshiftClusterID"
	nameTag = "Name"

	// Owned and Shared are the values of ClusterTag and ProviderTag.
	Owned  = "owned"
	Shared = "shared"
)

// ClusterTag is the key by which Kubernetes knows a cluster's resources.
func ClusterTag(infraID string) string { return clusterTagPrefix + infraID }

// ProviderTag is the key by which the Cluster API provider knows them.
func ProviderTag(infraID string) string { return providerTagPrefix + infraID }

// ZoneComment proves that a hosted zone is the cluster's before it has tags,
// which the call that makes a zone cannot set.
func ZoneComment(infraID string) string { return ownedTag(infraID) }

// ownedTag is the ownership tag as KEY=VALUE.
func ownedTag(infraID string) string { return ClusterTag(infraID) + "=" + Owned }

// OwnedTags returns the user's tags, the ownership tag and, if given, the name.
func OwnedTags(d *cluster.Description, name string) map[string]string {
	all := lo.Assign(d.AWS.UserTags, map[string]string{ClusterTag(d.InfraID): Owned})
	if name != "" {
		all[nameTag] = name
	}
	return all
}

// GroupTags is OwnedTags for a security group. One that may not have the cluster's tag gets the provider's.
func GroupTags(d *cluster.Description, group cluster.SecurityGroup, name string) map[string]string {
	all := OwnedTags(d, name)
	if !group.ClusterTagged {
		delete(all, ClusterTag(d.InfraID))
		all[ProviderTag(d.InfraID)] = Owned
	}
	return all
}

// EC2Tags converts tags, sorted by key.
func EC2Tags(t map[string]string) []types.Tag {
	return tagList(t, func(k, v *string) types.Tag { return types.Tag{Key: k, Value: v} })
}

// IAMTags converts tags, sorted by key.
func IAMTags(t map[string]string) []iamtypes.Tag {
	return tagList(t, func(k, v *string) iamtypes.Tag { return iamtypes.Tag{Key: k, Value: v} })
}

// Route53Tags converts tags, sorted by key. One call takes at most ten.
func Route53Tags(t map[string]string) []dnstypes.Tag {
	return tagList(t, func(k, v *string) dnstypes.Tag { return dnstypes.Tag{Key: k, Value: v} })
}

// TagSpecs tags what an EC2 call creates.
func TagSpecs(t map[string]string, kinds ...types.ResourceType) []types.TagSpecification {
	return convert(kinds, func(kind types.ResourceType) types.TagSpecification {
		return types.TagSpecification{ResourceType: kind, Tags: EC2Tags(t)}
	})
}

// Filter matches any of the values. EC2 reads * and ? in them as wildcards.
func Filter(name string, values ...string) types.Filter {
	return types.Filter{Name: &name, Values: values}
}

func tagList[Tag any](t map[string]string, pair func(k, v *string) Tag) []Tag {
	return convert(slices.Sorted(maps.Keys(t)), func(key string) Tag { return pair(&key, new(t[key])) })
}

type tags map[string]string

func tagMap[Tag any](list []Tag, pair func(Tag) (k, v *string)) tags {
	return lo.Associate(list, func(tag Tag) (string, string) {
		key, value := pair(tag)
		return text(key), text(value)
	})
}

func fromEC2(list []types.Tag) tags {
	return tagMap(list, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
}

func fromIAM(list []iamtypes.Tag) tags {
	return tagMap(list, func(t iamtypes.Tag) (k, v *string) { return t.Key, t.Value })
}

// tagReader reads the tags of some resources, by their IDs.
type tagReader func(ctx context.Context, ids []string, into map[string]tags) error

// tagsInBatches leaves out what has vanished, which fails the batch it is in.
func tagsInBatches(ctx context.Context, ids []string, size int, read tagReader) (map[string]tags, error) {
	all := map[string]tags{}
	for batch := range slices.Chunk(ids, size) {
		err := read(ctx, batch, all)
		if IsNotFound(err) {
			err = nil
			for i := 0; err == nil && i < len(batch); i++ {
				err = unlessGone(read(ctx, batch[i:i+1], all))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
