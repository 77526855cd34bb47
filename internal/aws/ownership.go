package aws

import (
	"maps"
	"slices"
	"strings"

	"provisioner/internal/model"
)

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
