package main

import (
	"cmp"
	"errors"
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
	// Found is set by a destroy that has listed the cloud.
	Found *bool           `json:"found,omitempty"`
	Kept  []backends.Kept `json:"kept,omitempty"`
	Next  string          `json:"next,omitempty"`

	// untouched marks a failed run that had not begun to build or to destroy.
	untouched bool
	// again means that the failed command itself comes next, with its flags.
	again bool
	// giveUp is the command that removes what a failed apply has built.
	giveUp string
}

// summarize returns nil for a run that could not take up the cluster's journal,
// and so changed nothing.
func (s *session) summarize(runner *stages.Runner, outcome *stages.Result, failure error) result {
	if outcome == nil || outcome.Journal.InfraID != runner.InfraID {
		return nil
	}
	state := outcome.State
	if state == nil {
		var err error
		if state, err = stages.ReadInventory(runner.Dir); err != nil {
			s.log.Debug("the machines cannot be shown: " + err.Error())
		}
	}
	sum := s.newSummary(&outcome.Journal, state)
	if s.command == "destroy" && outcome.State != nil {
		sum.Account, sum.Found = outcome.Account, new(len(state.Resources)+len(state.Kept) > 0)
	}
	if failure != nil {
		s.adviseAfter(failure, &sum)
	}
	return sum
}

// adviseAfter keeps a failed command from being followed by one that works
// against it, or that drops its flags.
func (s *session) adviseAfter(failure error, sum *summary) {
	repeats := sum.Phase == phaseNotApplied
	switch s.command {
	case "apply":
		sum.untouched = sum.Phase == phaseNotApplied
		if sum.Phase == phaseProvisioning || sum.Phase == phaseProvisioned {
			repeats = true
			sum.giveUp = s.suggestDestroy(sum.Preserved)
		}
	case "destroy":
		sum.untouched = sum.Phase == phaseNotApplied
		switch {
		case errors.Is(failure, stages.ErrDeclined):
			sum.Next = ""
			return
		case errors.Is(failure, stages.ErrPreserved) && s.hasOwnFlags():
			sum.Next = "" // the error names the flag to add
			return
		case !s.cli.IsSet("infra-id"):
			// No other failure is a reason to give up a preserved machine.
			sum.Next = s.suggestDestroy(errors.Is(failure, stages.ErrPreserved) || s.cli.Bool("include-bootstrap"))
		}
		repeats = true
	default:
		repeats = sum.Phase == phaseBootstrapped || sum.Phase == phaseNotApplied && !errors.Is(failure, stages.ErrNotComplete)
	}
	sum.again = repeats && (sum.Next == "" || s.hasOwnFlags())
}

func (s *session) suggestDestroy(includeBootstrap bool) string {
	if includeBootstrap {
		return s.suggest("provisioner", "destroy", "--include-bootstrap")
	}
	return s.suggest("provisioner", "destroy")
}

func (s *session) newSummary(j *stages.Journal, state *backends.State) summary {
	state = cmp.Or(state, &backends.State{})
	sum := summary{
		InfraID: j.InfraID, Backend: j.Backend, Account: j.Account, Phase: phaseOf(j),
		Preserved:   j.Has(stages.MarkPreserved) && !j.BootstrapDestroyed && !j.Destroyed,
		CollectedAt: state.CollectedAt,
		Machines:    append([]backends.Machine{}, state.Machines...),
		Resources:   append([]backends.Resource{}, state.Resources...),
		Kept:        state.Kept,
	}
	sum.Next = s.nextCommand(sum)
	return sum
}

func (s *session) nextCommand(sum summary) string {
	switch {
	case s.cli.IsSet("infra-id"), sum.Phase == phaseDestroyed:
		return ""
	case sum.Phase == phaseDestroying:
		return s.suggestDestroy(sum.Preserved)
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
	if sum.Phase == phaseDestroyed && len(sum.Kept) > 0 {
		fmt.Fprintf(w, "Its data stayed: %s. `provisioner destroy --dry-run` lists what is left.\n", count(len(sum.Kept), "item"))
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
	next := sum.Next
	if sum.again {
		next = nextAfterMending
	}
	if next == "" {
		return
	}
	fmt.Fprintln(w)
	if sum.giveUp != "" {
		fmt.Fprintln(w, "To give up and remove it:", sum.giveUp)
	}
	fmt.Fprintln(w, "Next:", next)
}

func (sum summary) standing() string {
	if sum.untouched {
		return "had nothing made or deleted by this run"
	}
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
