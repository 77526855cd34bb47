package cluster

import (
	"slices"
	"strings"

	"provisioner/internal/model"
)

// Status is how something that is wanted or found stands.
type Status string

// The statuses of what is wanted, and then of what is only found.
const (
	Present Status = "present"
	Missing Status = "missing"
	// Unseen is for a kind that could not be listed.
	Unseen Status = "unseen"
	// Replaced is for a control-plane machine, with its parts, whose place one of
	// another name has taken.
	Replaced Status = "replaced"
	// Existing is for what the user brings, which listings need not show.
	Existing Status = "existing"

	// Added is for what the running cluster made, and Extra for all else.
	Added Status = "added"
	Extra Status = "extra"
)

// Difference is a wanted resource, a found one, or a pair. The other side is zero.
type Difference struct {
	Status Status
	Wanted Resource
	Found  model.Resource
}

// Diff pairs what is wanted with what was found. It returns one entry for each
// wanted resource, in order, and then one for each that was found besides.
func Diff(wanted []Resource, found *model.State) []Difference {
	rest := slices.DeleteFunc(slices.Clone(found.Resources), func(r model.Resource) bool { return r.Shared })
	differences := make([]Difference, len(wanted))
	for i, w := range wanted {
		differences[i] = Difference{Status: Missing, Wanted: w}
		if w.Existing {
			differences[i].Status = Existing
		} else if slices.ContainsFunc(found.Unseen, func(u model.Unseen) bool { return u.Kind == w.Kind }) {
			differences[i].Status = Unseen
		}
	}
	pair := func(status Status, fits func(Resource, model.Resource) bool) {
		for i, d := range differences {
			j := slices.IndexFunc(rest, func(f model.Resource) bool { return f.Kind == d.Wanted.Kind && fits(d.Wanted, f) })
			if j >= 0 && (d.Status == Missing || d.Status == Unseen) {
				differences[i].Status, differences[i].Found = status, rest[j]
				rest = slices.Delete(rest, j, j+1)
			}
		}
	}
	named := func(w Resource, f model.Resource) bool { return !f.ByCluster && (w.Name == "" || w.Name == f.Name) }
	pair(Present, func(w Resource, f model.Resource) bool { return named(w, f) && (w.For == "" || w.For == f.For) })
	// What serves nothing yet, such as an idle address, can fill any place.
	pair(Present, func(w Resource, f model.Resource) bool { return named(w, f) && f.For == "" })
	successors := successorsOf(wanted, found.Machines)
	pair(Replaced, func(w Resource, f model.Resource) bool {
		name, replaced := successors[w.ControlPlane]
		return replaced && (f.Name == name || f.For == name || strings.HasPrefix(f.Name, name+"-"))
	})
	for _, f := range rest {
		d := Difference{Status: Extra, Found: f}
		if f.ByCluster {
			d.Status = Added
		}
		differences = append(differences, d)
	}
	return differences
}

// successorsOf maps each control-plane machine that is gone to one that is not
// wanted by name. The cluster ends a successor's name with the same index.
func successorsOf(wanted []Resource, machines []model.Machine) map[string]string {
	index := func(name string) string { return name[strings.LastIndex(name, "-")+1:] }
	successors := map[string]string{}
	for _, w := range wanted {
		if w.ControlPlane == "" || slices.ContainsFunc(machines, func(m model.Machine) bool { return m.Name == w.ControlPlane }) {
			continue
		}
		for _, m := range machines {
			if m.Role == model.RoleControlPlane && index(m.Name) == index(w.ControlPlane) {
				successors[w.ControlPlane] = m.Name
			}
		}
	}
	return successors
}
