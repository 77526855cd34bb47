package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"provisioner/backends"
	"provisioner/stages"
)

// phase is how far a cluster has got, in a word for scripts.
type phase string

const (
	phaseNotApplied   phase = "not-applied"
	phaseProvisioning phase = "provisioning"
	phaseProvisioned  phase = "provisioned"
	phaseBootstrapped phase = "bootstrap-complete"
	phaseUp           phase = "up"
	phaseDestroying   phase = "destroying"
	phaseDestroyed    phase = "destroyed"
)

func phaseOf(j *stages.Journal) phase {
	complete := j.Has(stages.MarkBootstrapComplete)
	switch {
	case j.Destroyed:
		return phaseDestroyed
	case j.Destroying:
		return phaseDestroying
	case complete && j.BootstrapDestroyed:
		return phaseUp
	case complete:
		return phaseBootstrapped
	case j.Has(stages.MarkProvisioned):
		return phaseProvisioned
	case j.Backend != "":
		return phaseProvisioning
	}
	return phaseNotApplied
}

// summary is what exists now and what to do next.
type summary struct {
	InfraID string `json:"infraID"`
	Backend string `json:"backend,omitempty"`
	Account string `json:"account,omitempty"`
	Phase   phase  `json:"phase"`
	// Preserved is true while preserve mode keeps the bootstrap machine.
	Preserved   bool                `json:"preserved"`
	CollectedAt time.Time           `json:"collectedAt,omitzero"`
	Machines    []backends.Machine  `json:"machines"`
	Resources   []backends.Resource `json:"resources"`
	Next        string              `json:"next,omitempty"`
}

// summarize returns nil for a run that ended before it looked at the cluster.
func (s *session) summarize(outcome *stages.Result) result {
	if outcome == nil || outcome.State == nil {
		return nil
	}
	return s.newSummary(&outcome.Journal, outcome.State)
}

func (s *session) newSummary(j *stages.Journal, state *backends.State) summary {
	state = cmp.Or(state, &backends.State{})
	sum := summary{
		InfraID: j.InfraID, Backend: j.Backend, Account: j.Account, Phase: phaseOf(j),
		Preserved:   j.Has(stages.MarkPreserved) && !j.BootstrapDestroyed && !j.Destroyed,
		CollectedAt: state.CollectedAt,
		Machines:    append([]backends.Machine{}, state.Machines...),
		Resources:   append([]backends.Resource{}, state.Resources...),
	}
	sum.Next = s.nextCommand(sum)
	return sum
}

func (s *session) nextCommand(sum summary) string {
	switch {
	case s.cli.IsSet("infra-id"), sum.Phase == phaseDestroyed:
		return ""
	case sum.Phase == phaseDestroying && sum.Preserved:
		return s.suggest("provisioner", "destroy", "--include-bootstrap")
	case sum.Phase == phaseDestroying:
		return s.suggest("provisioner", "destroy")
	case sum.Phase == phaseUp:
		return s.suggest("openshift-install", "wait-for", "install-complete")
	case sum.Phase == phaseBootstrapped:
		return s.suggest("provisioner", "destroy", "bootstrap")
	case sum.Phase == phaseNotApplied && s.command != "status":
		return "" // the journal has no backend to resume with, so the flags matter
	}
	return s.suggest("provisioner", "apply")
}

func (sum summary) writeText(w io.Writer) {
	sum.writeCluster(w)
	sum.writeNext(w)
}

func (sum summary) writeCluster(w io.Writer) {
	fmt.Fprintf(w, "Cluster %s %s.\n", sum.InfraID, sum.standing())
	if sum.Preserved {
		fmt.Fprintln(w, "Preserve mode keeps its bootstrap machine.")
	}
	if len(sum.Resources) > 0 {
		fmt.Fprintf(w, "Recorded: %s, %s.\n", count(len(sum.Machines), "machine"), count(len(sum.Resources), "resource"))
	}
	if len(sum.Machines) == 0 {
		return
	}
	rows := [][]string{{"MACHINE", "STATE", "ZONE", "PRIVATE IP", "PUBLIC IP"}}
	for _, m := range sum.Machines {
		rows = append(rows, []string{m.Name, cmp.Or(m.State, "-"), cmp.Or(m.Zone, "-"), cmp.Or(m.PrivateAddress, "-"), cmp.Or(m.PublicAddress, "-")})
	}
	fmt.Fprintln(w)
	writeTable(w, rows)
}

func (sum summary) writeNext(w io.Writer) {
	if sum.Next != "" {
		fmt.Fprintf(w, "\nNext: %s\n", sum.Next)
	}
}

func (sum summary) standing() string {
	switch sum.Phase {
	case phaseProvisioning:
		return "is partly built"
	case phaseProvisioned:
		return "is built; bootstrap is not known to be complete"
	case phaseBootstrapped:
		return "is up; its bootstrap resources remain"
	case phaseUp:
		return "is up, and its bootstrap machine is gone"
	case phaseDestroying:
		return "is partly destroyed"
	case phaseDestroyed:
		return "is destroyed"
	default:
		return "has not been applied from this directory"
	}
}
