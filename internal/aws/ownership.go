package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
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

// whose is what a resource's tags say about it.
type whose int

const (
	// unclaimed resources have no tag that could name an owner.
	unclaimed whose = iota
	theirs
	shared
	ours
)

// ownership is whose a resource is, and how we know.
type ownership struct {
	whose    whose
	evidence string
	// sharedKeys are our own tags on someone else's resource.
	sharedKeys []string
	// byUUID is set when the UUID is the only evidence.
	byUUID bool
	// byController is set when one of the running cluster's controllers tagged it.
	byController bool
	// byProvider is set when the Cluster API provider's tag claims it for us.
	byProvider bool
	// otherOwner is another cluster whose tag says that it owns the resource.
	otherOwner string
	// neighbour is another cluster that tags the resource, as owned or shared.
	neighbour string
}

// oursBy is for what has no tags of its own, such as a DNS record.
func oursBy(evidence string) ownership { return ownership{whose: ours, evidence: evidence} }

// presume turns an unclaimed resource into ours, on other evidence than tags.
func (c *ownership) presume(evidence string) {
	if c.whose == unclaimed {
		c.whose, c.evidence = ours, evidence
	}
}

func (c ownership) oursAlone() bool { return c.whose == ours && c.otherOwner == "" }

// controllerTags are set by the controllers of services and persistent volumes.
var controllerTags = []string{
	"kubernetes.io/service-name", "elbv2.k8s.aws/cluster", "kubernetes.io/created-for/pv/name", "ebs.csi.aws.com/cluster", "efs.csi.aws.com/cluster",
}

// owner is the cluster that tags are judged for.
type owner struct{ infraID, uuid string }

func (o owner) keys() []string { return []string{ClusterTag(o.infraID), ProviderTag(o.infraID)} }

// judge is the one place that reads ownership from tags. A filter that was sent
// to a service is never trusted in its place.
func (o owner) judge(t tags) ownership {
	c := ownership{byProvider: t[ProviderTag(o.infraID)] == Owned}
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if id, ok := clusterOfKey(key); ok && id != o.infraID && (t[key] == Owned || t[key] == Shared) {
			if c.neighbour = id; t[key] == Owned {
				c.otherOwner = id
			}
		}
		c.byController = c.byController || slices.Contains(controllerTags, key)
		// GuardDuty puts an endpoint and a group of its own into every VPC.
		if key != nameTag && key != "GuardDutyManaged" {
			c.whose = theirs
		}
	}
	disowned := false
	for _, key := range o.keys() {
		switch value, present := t[key]; {
		case value == Shared:
			c.sharedKeys = append(c.sharedKeys, key)
		case value == Owned && c.evidence == "":
			c.evidence = "tag " + key + "=" + Owned
		case present && value != Owned:
			disowned = true
		}
	}
	switch {
	case len(c.sharedKeys) > 0:
		c.whose, c.evidence = shared, "tag "+c.sharedKeys[0]+"="+Shared
	case disowned:
		c.evidence = ""
	case c.evidence != "":
		c.whose = ours
	case o.uuid != "" && t[uuidTag] == o.uuid:
		c.whose, c.evidence, c.byUUID = ours, "tag "+uuidTag+"="+o.uuid, true
	}
	return c
}

func (o owner) owns(t tags) bool { return o.judge(t).whose == ours }

func clusterOfKey(key string) (string, bool) {
	if id, ok := strings.CutPrefix(key, clusterTagPrefix); ok {
		return id, true
	}
	return strings.CutPrefix(key, providerTagPrefix)
}

// isBootstrapName knows the names of both backends and of openshift-install.
func (o owner) isBootstrapName(name string) bool {
	suffix, ok := strings.CutPrefix(name, o.infraID+"-bootstrap")
	return ok && slices.Contains([]string{"", "-sg", "-ssh", "-vol", "-eip", "-role", "-profile"}, suffix)
}

func (o owner) roleOf(machine string) model.Role {
	switch {
	case o.isBootstrapName(machine):
		return model.RoleBootstrap
	case strings.HasPrefix(machine, o.infraID+"-master-"):
		return model.RoleControlPlane
	}
	return model.RoleWorker
}

func (o owner) bootstrapBuckets() []string {
	id := strings.ToLower(o.infraID)
	return []string{id + "-bootstrap", "openshift-bootstrap-data-" + id}
}

func (o owner) apiBalancers() []string { return []string{o.infraID + "-int", o.infraID + "-ext"} }
