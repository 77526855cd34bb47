package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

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
		flags: append([]cli.Flag{boolFlag("live", &o.Live, "ask the cloud")}, targetFlags()...),
		run: func(ctx context.Context, s *session) (*result, error) {
			o.Target = s.target
			r, err := s.client.Status(ctx, o)
			if err != nil {
				return nil, err
			}
			status := statusResult{StatusResult: r}
			if !r.Running && r.Holder == "" {
				status.Next = s.nextCommand(&r.Cluster)
			}
			return &result{status, status.writeText}, nil
		},
	}
}

type statusResult struct {
	*client.StatusResult
	Next string `json:"next,omitempty"`
}

func (r statusResult) writeText(w io.Writer) {
	sum := summary{Cluster: &r.Cluster, Next: r.Next, recordedAt: cmp.Or(r.CollectedAt, r.RecordedAt)}
	sum.writeCluster(w)
	if r.Backend != "" {
		fmt.Fprintf(w, "\nBackend: %s\nAccount: %s\n", r.Backend, r.Account)
	}
	if r.StatePlace != "" {
		fmt.Fprintln(w, "Shared state:", r.StatePlace)
	}
	if r.Holder != "" {
		fmt.Fprintln(w, "At work on it now:", r.Holder)
	}
	for rest := r.Timeline; len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length].Run == rest[0].Run {
			length++
		}
		writeRun(w, rest[:length], r.Running && length == len(rest))
		rest = rest[length:]
	}
	sum.writeNext(w)
}

// With the other columns, a timeline this wide fits 80.
const timelineWidth = 30

// writeRun draws one command's stages against the time that the command took.
func writeRun(w io.Writer, entries []stages.Entry, running bool) {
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

	fmt.Fprintf(w, "\n%s, %s, %s\n", entries[0].Command, start.Local().Format(time.DateTime), progress.Duration(span))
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
		fmt.Fprintf(w, "  %-18s %s %7s  %s\n", e.Stage, bar, took, outcome)
		if first, _, _ := strings.Cut(e.Error, "\n"); first != "" {
			fmt.Fprintf(w, "    %s\n", first)
		}
	}
}
