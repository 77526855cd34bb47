package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/duration"

	"provisioner/backends"
	"provisioner/client"
	"provisioner/stages"
)

func applyCommand() command {
	var o client.ApplyOptions
	return command{
		name:  "apply",
		usage: "build the cluster, or resume building it",
		description: "Builds the infrastructure, waits for bootstrap and removes the bootstrap\n" +
			"machine. After any interruption, run the same command again.",
		examples: []string{
			"provisioner apply --dir mycluster",
			"provisioner apply --dir mycluster --backend=capi --preserve-bootstrap",
		},
		flags: slices.Concat([]cli.Flag{
			boolFlag("preserve-bootstrap", &o.PreserveBootstrap, "keep the bootstrap machine, for debugging [$"+client.PreserveVariable+"]"),
			boolFlag("no-wait", &o.NoWait, "stop once the machines exist, with bootstrap in place"),
			boolFlag("fail-fast", &o.FailFast, "stop waiting at the first diagnosis, though the machine might recover"),
			skipPreflightFlag(&o.SkipPreflight),
		}, sshFlags(&o.SSH),
			timeoutFlags(&o.Timeouts, "preflight", "provision", "controller", "api", "bootstrap", "etcd", "gather", "collect", "destroy")),
		backend: &o.Backend, safeWithoutResult: true,
		dir: &o.Dir, run: calling((*client.Client).Apply, &o, (*session).showCluster),
	}
}

// summary is a cluster, and what to do next.
type summary struct {
	*client.Cluster
	Next string `json:"next,omitempty"`

	// recordedAt dates a cluster that is known only from the directory.
	recordedAt time.Time
	// untouched marks a failed run that had not begun to build or to destroy.
	untouched bool
	// again means that the failed command itself comes next, with its flags.
	again bool
	// giveUp is the command that removes what a failed apply has built.
	giveUp string
}

// showCluster shows how a command has left the cluster.
func (s *session) showCluster(cluster *client.Cluster) {
	sum := summary{Cluster: cluster, Next: s.nextCommand(cluster), recordedAt: cluster.CollectedAt}
	if s.failure != nil {
		s.adviseAfter(s.failure, &sum)
	}
	s.result = sum
	s.showSummary(sum)
	s.showNext(sum)
}

// adviseAfter keeps a failed command from being followed by one that works
// against it, or that drops its flags.
func (s *session) adviseAfter(failure error, sum *summary) {
	repeats := sum.Phase == stages.PhaseNotApplied
	switch s.command {
	case "apply":
		sum.untouched = sum.Phase == stages.PhaseNotApplied
		if sum.Down {
			return // the error says what is left to do
		}
		if sum.Phase == stages.PhaseProvisioning || sum.Phase == stages.PhaseProvisioned {
			repeats = true
			sum.giveUp = s.suggestDestroy(sum.Preserved)
		}
	case "destroy":
		sum.untouched = sum.Phase == stages.PhaseNotApplied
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
		repeats = sum.Phase == stages.PhaseBootstrapComplete || sum.Phase == stages.PhaseNotApplied && !errors.Is(failure, stages.ErrNotComplete)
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
	case sum.Gone && s.target.InfraID == "":
		return s.suggestDestroy(false) // which clears the directory
	case s.target.InfraID != "", sum.Phase == stages.PhaseDestroyed, sum.Down:
		return ""
	case sum.Phase == stages.PhaseDestroying:
		return s.suggestDestroy(sum.Preserved)
	case sum.Phase == stages.PhaseUp:
		return s.suggest("openshift-install", "wait-for", "install-complete")
	case sum.Phase == stages.PhaseBootstrapComplete:
		return s.suggest("provisioner", "destroy", "bootstrap")
	case sum.Phase == stages.PhaseNotApplied && s.command != "status":
		return "" // the journal has no backend to resume with, so the flags matter
	}
	return s.suggest("provisioner", "apply")
}

func (s *session) showSummary(sum summary) {
	is, seen := "is", "Seen"
	if !sum.Live {
		is, seen = "was", "Recorded"
	}
	s.printf("Cluster %s %s.\n", sum.InfraID, sum.condition(is))
	if !sum.Live && !sum.untouched && !sum.recordedAt.IsZero() {
		s.printf("That was recorded %s ago. `provisioner status --live` asks the cloud.\n", age(sum.recordedAt))
	}
	if sum.Preserved {
		s.println("Preserve mode keeps its bootstrap machine.")
	}
	if len(sum.Resources) > 0 {
		s.printf("%s: %s, %s.\n", seen, count(len(sum.Machines), "machine"), countResources(sum.Resources))
	}
	for _, name := range sum.Missing {
		s.printf("Control-plane machine %s %s missing.\n", name, is)
	}
	for _, name := range sum.Stopped {
		s.printf("Control-plane machine %s %s not running.\n", name, is)
	}
	for _, d := range sum.Duplicates {
		s.printf("Duplicate %s %s: %s\n", d.Kind, d.Name, strings.Join(d.IDs, ", "))
	}
	for _, unseen := range sum.Unseen {
		s.printf("Could not be seen: %s (%s)\n", unseen.Kind, unseen.Reason)
	}
	if sum.Phase == stages.PhaseDestroyed && len(sum.Kept) > 0 {
		s.printf("Its data stayed: %s. `provisioner destroy --dry-run` lists what is left.\n", count(len(sum.Kept), "item"))
	}
	if len(sum.Machines) == 0 {
		return
	}
	rows := [][]string{{"MACHINE", "STATE", "ZONE", "PRIVATE IP", "PUBLIC IP"}}
	for _, m := range sum.Machines {
		rows = append(rows, []string{m.Name, cmp.Or(m.State, "-"), cmp.Or(m.Zone, "-"), cmp.Or(m.PrivateAddress, "-"), cmp.Or(m.PublicAddress, "-")})
	}
	s.println()
	s.showTable(rows)
}

func (s *session) showNext(sum summary) {
	next := sum.Next
	if sum.again {
		next = nextAfterMending
	}
	if next == "" {
		return
	}
	s.println()
	if sum.giveUp != "" {
		s.println("To give up and remove it:", sum.giveUp)
	}
	s.println("Next:", next)
}

// condition follows the cluster's name. The verb is "is" or "was".
func (sum summary) condition(is string) string {
	switch {
	case sum.untouched:
		return "had nothing made or deleted by this run"
	case sum.Gone:
		return "was destroyed from elsewhere: nothing of it " + is + " in this account"
	case sum.Phase == stages.PhaseDestroying && len(sum.Resources) == 0 && len(sum.Unseen) > 0:
		return "has nothing left that could be seen, but " + is + " not known to be gone"
	case sum.Down:
		return "was built, but no control-plane machine " + is + " running"
	case sum.Phase == stages.PhaseProvisioning:
		return is + " partly built"
	case sum.Phase == stages.PhaseProvisioned:
		return is + " built; bootstrap " + is + " not known to be complete"
	case sum.Phase == stages.PhaseDestroying:
		return is + " partly destroyed"
	case sum.Phase == stages.PhaseDestroyed:
		return is + " destroyed"
	case sum.Phase == stages.PhaseNotApplied && sum.Found != nil && len(sum.Unseen) > 0:
		return "has no infrastructure that could be seen in " + sum.Account
	case sum.Phase == stages.PhaseNotApplied && sum.Found != nil:
		return "has no infrastructure in " + sum.Account
	case sum.Phase == stages.PhaseNotApplied:
		return "has not been applied from this directory"
	case len(sum.Missing)+len(sum.Stopped) > 0:
		return "came up, but its control plane " + is + " not whole"
	case sum.Phase == stages.PhaseBootstrapComplete:
		return is + " up, with its bootstrap resources still there"
	}
	return is + " up, and its bootstrap machine " + is + " gone"
}

func age(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }

// countResources counts as plan does, to which the user's own are not the cluster's.
func countResources(resources []backends.Resource) string {
	own := lo.CountBy(resources, func(r backends.Resource) bool { return !r.Shared })
	if shared := len(resources) - own; shared > 0 {
		return fmt.Sprintf("%s (and its tag on %d of yours)", count(own, "resource"), shared)
	}
	return count(own, "resource")
}
