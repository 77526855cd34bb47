package client

import (
	"cmp"
	"time"

	"provisioner/backends"
	"provisioner/stages"
)

// Phase is how far a cluster has got, in a word for scripts.
type Phase string

// The phases.
const (
	PhaseNotApplied   Phase = "not-applied"
	PhaseProvisioning Phase = "provisioning"
	PhaseProvisioned  Phase = "provisioned"
	PhaseBootstrapped Phase = "bootstrap-complete"
	PhaseUp           Phase = "up"
	PhaseDestroying   Phase = "destroying"
	PhaseDestroyed    Phase = "destroyed"
)

func phaseOf(j *stages.Journal) Phase {
	complete := j.Has(stages.MarkBootstrapComplete)
	switch {
	case j.Destroyed:
		return PhaseDestroyed
	case j.Destroying:
		return PhaseDestroying
	case complete && j.BootstrapDestroyed:
		return PhaseUp
	case complete:
		return PhaseBootstrapped
	case j.Has(stages.MarkProvisioned):
		return PhaseProvisioned
	case j.Backend != "":
		return PhaseProvisioning
	}
	return PhaseNotApplied
}

// Cluster is how a cluster stood when it was last seen.
type Cluster struct {
	InfraID string `json:"infraID"`
	Backend string `json:"backend,omitempty"`
	Account string `json:"account,omitempty"`
	Phase   Phase  `json:"phase"`
	// Preserved is true while preserve mode keeps the bootstrap machine.
	Preserved bool `json:"preserved"`
	// CollectedAt is when the machines and resources were seen, if ever.
	CollectedAt time.Time           `json:"collectedAt,omitzero"`
	Machines    []backends.Machine  `json:"machines"`
	Resources   []backends.Resource `json:"resources"`
	// Found is set where the cloud was searched for the cluster.
	Found *bool           `json:"found,omitempty"`
	Kept  []backends.Kept `json:"kept,omitempty"`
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
	return newCluster(&outcome.Journal, state)
}

func newCluster(j *stages.Journal, state *backends.State) *Cluster {
	state = cmp.Or(state, &backends.State{})
	return &Cluster{
		InfraID: j.InfraID, Backend: j.Backend, Account: j.Account, Phase: phaseOf(j),
		Preserved:   j.Has(stages.MarkPreserved) && !j.BootstrapDestroyed && !j.Destroyed,
		CollectedAt: state.CollectedAt, Machines: list(state.Machines), Resources: list(state.Resources), Kept: state.Kept,
	}
}

// list copies items, so that JSON has [] and never null.
func list[T any](items []T) []T { return append([]T{}, items...) }
