package client

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"provisioner/backends"
	"provisioner/stages"
)

// Cluster is how a cluster stood when it was last seen.
type Cluster struct {
	InfraID string       `json:"infraID"`
	Backend string       `json:"backend,omitempty"`
	Account string       `json:"account,omitempty"`
	Phase   stages.Phase `json:"phase"`
	// Live is true if this call saw the cluster, and false if it only read the directory.
	Live bool `json:"live"`
	// Gone marks a cluster that was destroyed from elsewhere.
	Gone bool `json:"gone,omitempty"`
	// Preserved is true while preserve mode keeps the bootstrap machine.
	Preserved bool `json:"preserved"`
	// CollectedAt is when the machines and resources were seen, if ever.
	CollectedAt time.Time           `json:"collectedAt,omitzero"`
	Machines    []backends.Machine  `json:"machines"`
	Resources   []backends.Resource `json:"resources"`
	// Found is set where the cloud was searched for the cluster.
	Found *bool           `json:"found,omitempty"`
	Kept  []backends.Kept `json:"kept,omitempty"`

	// Missing and Stopped name the control-plane machines of a built cluster that
	// are absent, and that do not run. Down means that none runs.
	Missing    []string    `json:"missing,omitempty"`
	Stopped    []string    `json:"stopped,omitempty"`
	Down       bool        `json:"down,omitempty"`
	Duplicates []Duplicate `json:"duplicates,omitempty"`
	// Unseen are the kinds that could not be listed, so that more may exist.
	Unseen []backends.Unseen `json:"unseen,omitempty"`
}

// summarize returns nil for a run that could not take up the cluster's journal,
// and so changed nothing.
func (s *session) summarize(outcome *stages.Result) *Cluster {
	if outcome == nil || outcome.Journal.InfraID != s.job.Identity.InfraID {
		return nil
	}
	state := outcome.State
	if state == nil {
		var err error
		if state, err = stages.ReadInventory(s.dir); err != nil {
			s.log.Debug("the machines cannot be shown: " + err.Error())
		}
	}
	cluster := s.newCluster(&outcome.Journal, state)
	cluster.Live = outcome.State != nil
	return cluster
}

// summarizeListing is summarize for a run that searches the cloud for the cluster.
func (s *session) summarizeListing(outcome *stages.Result) *Cluster {
	cluster := s.summarize(outcome)
	if cluster != nil && cluster.Live {
		cluster.Account, cluster.Found = outcome.Account, new(len(cluster.Resources)+len(cluster.Kept) > 0)
	}
	return cluster
}

func (s *session) newCluster(j *stages.Journal, state *backends.State) *Cluster {
	state = cmp.Or(state, &backends.State{})
	c := &Cluster{
		InfraID: j.InfraID, Backend: j.Backend, Account: j.Account, Phase: j.Phase(),
		Preserved:   j.Has(stages.MarkPreserved) && !j.BootstrapDestroyed && j.Phase() != stages.PhaseDestroyed,
		CollectedAt: state.CollectedAt, Machines: list(state.Machines), Resources: list(state.Resources), Kept: state.Kept,
		Gone: j.Gone, Duplicates: state.Duplicates(), Unseen: list(state.Unseen),
	}
	if j.Provisioned() && !c.CollectedAt.IsZero() && c.Phase != stages.PhaseDestroying && c.Phase != stages.PhaseDestroyed {
		c.judgeControlPlane(s.job.Description)
	}
	return c
}

// judgeControlPlane finds no machine missing without a description.
func (c *Cluster) judgeControlPlane(d *Description) {
	var found []string
	for _, m := range c.Machines {
		if m.Role != backends.RoleControlPlane {
			continue
		}
		found = append(found, m.Name)
		// Not every backend records a state.
		if !slices.Contains([]string{"running", "active", ""}, strings.ToLower(m.State)) {
			c.Stopped = append(c.Stopped, m.Name)
		}
	}
	c.Down = len(c.Stopped) == len(found)
	if d == nil {
		return
	}
	// A cluster that replaces a machine gives the new one another name.
	if wanted := d.ControlPlaneNames(); len(slices.Compact(slices.Sorted(slices.Values(found)))) < len(wanted) {
		c.Missing = slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(found, name) })
	}
}

// list copies items, so that JSON has [] and never null.
func list[T any](items []T) []T { return append([]T{}, items...) }
