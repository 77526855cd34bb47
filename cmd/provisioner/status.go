package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/duration"

	"provisioner/backends"
	"provisioner/client"
	"provisioner/internal/progress"
	"provisioner/stages"
)

func statusCommand() command {
	var o client.StatusOptions
	return command{
		name:        "status",
		usage:       "show the cluster's phase, machines and timeline",
		description: "Reads the directory's record, or with --live or --infra-id asks the cloud.\nIt writes nothing.",
		examples: []string{
			"provisioner status --dir mycluster",
			"provisioner status --dir mycluster --live --output json",
			"provisioner status --infra-id demo-x7k2p --region us-east-2",
		},
		flags:  []cli.Flag{boolFlag("live", &o.Live, "ask the cloud")},
		target: &o.Target, run: calling((*client.Client).Status, &o, (*session).showStatus),
	}
}

func (s *session) showStatus(r *client.StatusResult) {
	sum := summary{Cluster: &r.Cluster, recordedAt: cmp.Or(r.CollectedAt, r.RecordedAt)}
	if !r.Running && r.Holder == "" {
		sum.Next = s.nextCommand(&r.Cluster)
	}
	s.result = struct {
		*client.StatusResult
		Next string `json:"next,omitempty"`
	}{r, sum.Next}
	s.showSummary(sum)
	if r.Backend != "" {
		s.printf("\nBackend: %s\nAccount: %s\n", r.Backend, r.Account)
	}
	if r.StatePlace != "" {
		s.println("Shared state:", r.StatePlace)
	}
	if r.Holder != "" {
		s.println("At work on it now:", r.Holder)
	}
	runs := lo.PartitionBy(r.Timeline, func(e stages.Entry) int { return e.Run })
	for i, entries := range runs {
		s.showRun(entries, r.Running && i == len(runs)-1)
	}
	s.showNext(sum)
}

// With the other columns, a timeline this wide fits 80.
const timelineWidth = 30

// showRun draws one command's stages against the time that the command took.
func (s *session) showRun(entries []stages.Entry, running bool) {
	now := time.Now()
	end := func(e stages.Entry) time.Time {
		switch {
		case !e.End.IsZero():
			return e.End
		case running:
			return now
		}
		return e.Start
	}
	start := entries[0].Start
	span := max(end(entries[len(entries)-1]).Sub(start), time.Millisecond)
	column := func(t time.Time) int {
		return min(max(int(float64(t.Sub(start))/float64(span)*timelineWidth), 0), timelineWidth)
	}

	s.printf("\n%s, %s, %s\n", entries[0].Command, start.Local().Format(time.DateTime), progress.Duration(span))
	for _, e := range entries {
		from := min(column(e.Start), timelineWidth-1)
		length := max(column(end(e))-from, 1)
		outcome, took := string(e.Outcome), progress.Duration(end(e).Sub(e.Start))
		switch {
		case e.Outcome == stages.Skipped:
			length, took = 0, ""
		case e.Outcome == stages.Started && running:
			outcome = "running"
		case e.Outcome == stages.Started:
			outcome, took = "killed", ""
		}
		bar := strings.Repeat("·", from) + strings.Repeat("█", length) + strings.Repeat("·", timelineWidth-from-length)
		s.printf("  %-18s %s %7s  %s\n", e.Stage, bar, took, outcome)
		if first, _, _ := strings.Cut(e.Error, "\n"); first != "" {
			s.printf("    %s\n", first)
		}
	}
}

func listCommand() command {
	var o client.ListOptions
	return command{
		name:              "list",
		usage:             "find clusters by their tags, whoever made them",
		examples:          []string{"provisioner list --region us-east-2", "provisioner list --cloud openstack"},
		flags:             placeFlags(),
		safeWithoutResult: true,
		prepare: func(s *session) error {
			o.Place = s.target.Place
			return nil
		},
		run: calling((*client.Client).List, &o, (*session).showList),
	}
}

func (s *session) showList(r *client.ListResult) {
	if len(r.Clusters) == 0 {
		s.println("No cluster was found.")
		return
	}
	rows := [][]string{{"INFRA ID", "AGE", "MACHINES", "BOOTSTRAP"}}
	for _, c := range r.Clusters {
		since := lo.Ternary(c.Created.IsZero(), "unknown", age(c.Created))
		machines := lo.Ternary(c.DataOnly, "only data is left", strconv.Itoa(c.Machines))
		rows = append(rows, []string{c.InfraID, since, machines, lo.Ternary(c.BootstrapRunning, "running", "none")})
	}
	s.showTable(rows)
	s.printf("\nTo see what one holds:\n  provisioner destroy --dry-run %s --infra-id ID\n", shellquote.Join("--"+s.placeFlag, s.target.Place.Name))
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
		s.adviseAfter(&sum)
	}
	s.result = sum
	s.showSummary(sum)
	s.showNext(sum)
}

// adviseAfter keeps a failed command from being followed by one that works
// against it, or that drops its flags.
func (s *session) adviseAfter(sum *summary) {
	notApplied := sum.Phase == stages.PhaseNotApplied
	sum.untouched = notApplied && s.command != "destroy bootstrap"
	repeats := notApplied
	switch s.command {
	case "apply":
		if sum.Down {
			return // the error says what is left to do
		}
		if sum.Phase == stages.PhaseProvisioning || sum.Phase == stages.PhaseProvisioned {
			repeats = true
			sum.giveUp = s.suggestDestroy(sum.Preserved)
		}
	case "destroy":
		switch {
		case errors.Is(s.failure, stages.ErrDeclined):
			sum.Next = ""
			return
		case errors.Is(s.failure, stages.ErrPreserved) && s.hasOwnFlags():
			sum.Next = "" // the error names the flag to add
			return
		case !s.cli.IsSet("infra-id"):
			// No other failure is a reason to give up a preserved machine.
			sum.Next = s.suggestDestroy(errors.Is(s.failure, stages.ErrPreserved) || s.cli.Bool("include-bootstrap"))
		}
		repeats = true
	default:
		repeats = sum.Phase == stages.PhaseBootstrapComplete || notApplied && !errors.Is(s.failure, stages.ErrNotComplete)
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
	next := lo.Ternary(sum.again, nextAfterMending, sum.Next)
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
