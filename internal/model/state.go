// Package model holds the words that the clouds, the backends and the runner
// share. It imports none of them.
package model

import (
	"slices"
	"time"

	"github.com/samber/lo"
)

// State is what exists of a cluster, in a form that is the same for every
// backend and cloud. It holds no secrets.
type State struct {
	// Source is who reported it: a backend's name, or SourceCloud.
	Source string `json:"source"`
	// CollectedAt is set by the runner.
	CollectedAt time.Time  `json:"collectedAt"`
	Machines    []Machine  `json:"machines"`
	Resources   []Resource `json:"resources"`
	// Kept is people's data, which a destroy leaves. None of it is in Resources.
	Kept []Kept `json:"kept,omitempty"`
	// Unseen are the kinds that could not be listed, so that more may exist.
	Unseen []Unseen `json:"unseen,omitempty"`

	// Files are further records for the runner to write, keyed by their
	// slash-separated path below the asset directory.
	Files map[string][]byte `json:"-"`
}

// SourceCloud is the Source of a State that was listed from the cloud itself.
const SourceCloud = "cloud"

// Role is the part that a machine plays in the cluster.
type Role string

// The roles of machines.
const (
	RoleBootstrap    Role = "bootstrap"
	RoleControlPlane Role = "control-plane"
	RoleWorker       Role = "worker"
)

// Machine is an instance or server that has not been terminated.
type Machine struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// ID is the cloud's own, and empty until the cloud has made the machine.
	ID             string `json:"id,omitempty"`
	Zone           string `json:"zone,omitempty"`
	State          string `json:"state,omitempty"`
	PrivateAddress string `json:"privateAddress,omitempty"`
	PublicAddress  string `json:"publicAddress,omitempty"`
	// Protection names the setting by which the cloud refuses to delete the
	// machine, and how to lift it.
	Protection string `json:"protection,omitempty"`
}

// Resource is anything that belongs to the cluster, machines included.
type Resource struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// For tells it from others of its kind where a backend chooses the name: it is
	// the zone, the machine or the port that it serves. It is not stored.
	For string `json:"-"`
	// Evidence says why a resource listed from the cloud counts as ours.
	Evidence string `json:"evidence,omitempty"`
	// Bootstrap marks a member of the set that goes once bootstrap is complete.
	Bootstrap bool `json:"bootstrap,omitempty"`
	// Shared marks someone else's resource: destroy removes only our tag.
	Shared bool `json:"shared,omitempty"`
	// ByCluster marks what the running cluster made, and no backend does.
	ByCluster bool `json:"byCluster,omitempty"`
	// Blocked says why a destroy will fail to remove it.
	Blocked string `json:"blocked,omitempty"`
	// Value is the content of a DNS record that others put in the cluster's
	// zone, from which they can make it again.
	Value string `json:"value,omitempty"`
}

// Kept is something with the cluster's tag that a destroy leaves on purpose.
type Kept struct {
	Kind   string `json:"kind"`
	ID     string `json:"id"`
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason"`
	// Size is for people, as in "120 GiB".
	Size string `json:"size,omitempty"`
	// Command removes this one item, with the cloud's own command line.
	Command string `json:"command,omitempty"`
	// Always marks what stays even when the user asks for the data to go.
	Always bool `json:"always,omitempty"`
}

// Unseen is a kind of resource of which the cloud would not say what exists.
type Unseen struct {
	Kind   string `json:"kind"`
	Reason string `json:"reason"`
}

// BootstrapMachine returns the bootstrap machine, if there is one.
func (s *State) BootstrapMachine() (Machine, bool) {
	return lo.Find(s.Machines, func(m Machine) bool { return m.Role == RoleBootstrap })
}

// Has reports whether there is a machine of the role.
func (s *State) Has(role Role) bool {
	return slices.ContainsFunc(s.Machines, func(m Machine) bool { return m.Role == role })
}

// Duplicate is a name that several resources of one kind have.
type Duplicate struct {
	Kind string   `json:"kind"`
	Name string   `json:"name"`
	IDs  []string `json:"ids"`
}

// uniqueKinds are those of which a cluster has one for each name, though the
// cloud would allow more.
var uniqueKinds = []string{
	"instance", "vpc", "subnet", "internet-gateway", "security-group", "hosted-zone",
	"server", "network", "router", "server-group",
}

// Duplicates returns what was made twice.
func (s *State) Duplicates() []Duplicate {
	var all []Duplicate
	for _, r := range s.Resources {
		if r.Name == "" || r.Shared || r.ByCluster || !slices.Contains(uniqueKinds, r.Kind) {
			continue
		}
		i := slices.IndexFunc(all, func(d Duplicate) bool { return d.Kind == r.Kind && d.Name == r.Name })
		if i < 0 {
			i, all = len(all), append(all, Duplicate{Kind: r.Kind, Name: r.Name})
		}
		all[i].IDs = append(all[i].IDs, r.ID)
	}
	return slices.DeleteFunc(all, func(d Duplicate) bool { return len(d.IDs) < 2 })
}
