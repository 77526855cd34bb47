package sandbox

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// KindMachine is the Kind of instances and servers, on every cloud.
const KindMachine = "machine"

// Resource is one thing in a cloud. Parts that come and go by themselves, such
// as rules, targets and records, are resources too.
type Resource struct {
	// Kind and ID together are unique.
	Kind, ID string
	// Name is for people and for comparing clusters, so it holds no random ID
	// where that can be helped. A part's name includes its parent's.
	Name string
	Tags map[string]string
	// Detail is any further state whose change matters.
	Detail string
}

func (r Resource) String() string { return fmt.Sprintf("%s %s (%s)", r.Kind, r.Name, r.ID) }

// Snapshot is what a cloud held at one time.
type Snapshot []Resource

// Where returns the resources that pass a test.
func (s Snapshot) Where(keep func(Resource) bool) Snapshot {
	return slices.DeleteFunc(slices.Clone(s), func(r Resource) bool { return !keep(r) })
}

// Names returns the sorted names of the resources of one kind.
func (s Snapshot) Names(kind string) []string {
	var names []string
	for _, r := range s {
		if r.Kind == kind {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return names
}

// WithoutTags returns a copy less the tags whose keys begin with prefix.
func (s Snapshot) WithoutTags(prefix string) Snapshot {
	s = slices.Clone(s)
	for i := range s {
		s[i].Tags = maps.Clone(s[i].Tags)
		maps.DeleteFunc(s[i].Tags, func(key, _ string) bool { return strings.HasPrefix(key, prefix) })
	}
	return s
}

// Difference is what happened between two snapshots.
type Difference struct {
	Added, Removed Snapshot
	Changed        []Change
}

// Change is a resource that both snapshots hold, in different states.
type Change struct{ Before, After Resource }

// Compare returns what happened from one snapshot to the next.
func Compare(before, after Snapshot) Difference {
	type key struct{ kind, id string }
	unmatched := map[key]Resource{}
	for _, r := range before {
		unmatched[key{r.Kind, r.ID}] = r
	}
	var d Difference
	for _, now := range after {
		switch was, found := unmatched[key{now.Kind, now.ID}]; {
		case !found:
			d.Added = append(d.Added, now)
		case was.Name != now.Name || was.Detail != now.Detail || !maps.Equal(was.Tags, now.Tags):
			d.Changed = append(d.Changed, Change{was, now})
		}
		delete(unmatched, key{now.Kind, now.ID})
	}
	d.Removed = before.Where(func(r Resource) bool { _, gone := unmatched[key{r.Kind, r.ID}]; return gone })
	return d
}

// Empty reports whether nothing happened.
func (d Difference) Empty() bool { return len(d.Added)+len(d.Removed)+len(d.Changed) == 0 }

func (d Difference) String() string {
	var text strings.Builder
	for _, r := range d.Added {
		fmt.Fprintf(&text, "+ %s\n", r)
	}
	for _, r := range d.Removed {
		fmt.Fprintf(&text, "- %s\n", r)
	}
	for _, c := range d.Changed {
		fmt.Fprintf(&text, "~ %s\n    was %v %s\n    now %v %s\n", c.After, c.Before.Tags, c.Before.Detail, c.After.Tags, c.After.Detail)
	}
	return text.String()
}
