package backends

import "time"

// State is what exists of a cluster, in a form that is the same for every
// backend and cloud. It holds no secrets.
type State struct {
	// Source is who reported it: a backend's name, or SourceCloud.
	Source string `json:"source"`
	// CollectedAt is set by the runner.
	CollectedAt time.Time  `json:"collectedAt"`
	Machines    []Machine  `json:"machines"`
	Resources   []Resource `json:"resources"`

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
}

// Resource is anything that belongs to the cluster, machines included.
type Resource struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Evidence says why a resource listed from the cloud counts as ours.
	Evidence string `json:"evidence,omitempty"`
	// Bootstrap marks a member of the set that goes once bootstrap is complete.
	Bootstrap bool `json:"bootstrap,omitempty"`
	// Shared marks someone else's resource: destroy removes only our tag.
	Shared bool `json:"shared,omitempty"`
}

// BootstrapMachine returns the bootstrap machine, if there is one.
func (s *State) BootstrapMachine() (Machine, bool) {
	for _, m := range s.Machines {
		if m.Role == RoleBootstrap {
			return m, true
		}
	}
	return Machine{}, false
}
