package main

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/samber/lo"
	"github.com/urfave/cli/v2"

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
		since, bootstrap := "unknown", "none"
		if !c.Created.IsZero() {
			since = age(c.Created)
		}
		if c.BootstrapRunning {
			bootstrap = "running"
		}
		machines := strconv.Itoa(c.Machines)
		if c.DataOnly {
			machines = "only data is left"
		}
		rows = append(rows, []string{c.InfraID, since, machines, bootstrap})
	}
	s.showTable(rows)
	s.printf("\nTo see what one holds:\n  provisioner destroy --dry-run %s --infra-id ID\n", shellquote.Join("--"+s.placeFlag, s.target.Place.Name))
}
