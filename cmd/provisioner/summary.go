package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"provisioner/client"
	"provisioner/stages"
)

// summary is a cluster, and what to do next.
type summary struct {
	*client.Cluster
	Next string `json:"next,omitempty"`

	// untouched marks a failed run that had not begun to build or to destroy.
	untouched bool
	// again means that the failed command itself comes next, with its flags.
	again bool
	// giveUp is the command that removes what a failed apply has built.
	giveUp string
}

func (s *session) summarize(cluster *client.Cluster, failure error) *result {
	if cluster == nil {
		return nil
	}
	sum := summary{Cluster: cluster, Next: s.nextCommand(cluster)}
	if failure != nil {
		s.adviseAfter(failure, &sum)
	}
	return &result{sum, sum.writeText}
}

// adviseAfter keeps a failed command from being followed by one that works
// against it, or that drops its flags.
func (s *session) adviseAfter(failure error, sum *summary) {
	repeats := sum.Phase == client.PhaseNotApplied
	switch s.command {
	case "apply":
		sum.untouched = sum.Phase == client.PhaseNotApplied
		if sum.Phase == client.PhaseProvisioning || sum.Phase == client.PhaseProvisioned {
			repeats = true
			sum.giveUp = s.suggestDestroy(sum.Preserved)
		}
	case "destroy":
		sum.untouched = sum.Phase == client.PhaseNotApplied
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
		repeats = sum.Phase == client.PhaseBootstrapped || sum.Phase == client.PhaseNotApplied && !errors.Is(failure, stages.ErrNotComplete)
	}
	sum.again = repeats && (sum.Next == "" || s.hasOwnFlags())
}

func (s *session) suggestDestroy(includeBootstrap bool) string {
	if includeBootstrap {
		return s.suggest("provisioner", "destroy", "--include-bootstrap")
	}
	return s.suggest("provisioner", "destroy")
}

func (s *session) nextCommand(sum *client.Cluster) string {
	switch {
	case s.cli.IsSet("infra-id"), sum.Phase == client.PhaseDestroyed:
		return ""
	case sum.Phase == client.PhaseDestroying:
		return s.suggestDestroy(sum.Preserved)
	case sum.Phase == client.PhaseUp:
		return s.suggest("openshift-install", "wait-for", "install-complete")
	case sum.Phase == client.PhaseBootstrapped:
		return s.suggest("provisioner", "destroy", "bootstrap")
	case sum.Phase == client.PhaseNotApplied && s.command != "status":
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
	if sum.Phase == client.PhaseDestroyed && len(sum.Kept) > 0 {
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
	case client.PhaseProvisioning:
		return "is partly built"
	case client.PhaseProvisioned:
		return "is built; bootstrap is not known to be complete"
	case client.PhaseBootstrapped:
		return "is up; its bootstrap resources remain"
	case client.PhaseUp:
		return "is up, and its bootstrap machine is gone"
	case client.PhaseDestroying:
		return "is partly destroyed"
	case client.PhaseDestroyed:
		return "is destroyed"
	default:
		return "has not been applied from this directory"
	}
}
