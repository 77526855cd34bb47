package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"provisioner/internal/progress"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

func statusCommand() command {
	return command{
		name:     "status",
		usage:    "show stages, timeline and machines, from local files",
		examples: []string{"provisioner status --dir mycluster", "provisioner status --dir mycluster --output json"},
		run:      status,
	}
}

type statusResult struct {
	summary
	// Running is whether a command is at work in the directory now.
	Running  bool           `json:"running"`
	Timeline []stages.Entry `json:"timeline"`
	now      time.Time
}

func status(_ context.Context, s *session) (result, error) {
	journal, err := stages.ReadJournal(s.dir)
	if err != nil {
		return nil, configError(err)
	}
	if journal == nil {
		identity, err := s.readIdentity()
		if err != nil {
			return nil, err
		}
		journal = &stages.Journal{InfraID: identity.InfraID}
	}
	state, err := stages.ReadInventory(s.dir)
	if err != nil {
		s.log.Warn("the machines cannot be shown: " + err.Error())
	}
	r := statusResult{
		summary: s.newSummary(journal, state), Running: workdir.Running(s.dir),
		Timeline: append([]stages.Entry{}, journal.Timeline...), now: time.Now(),
	}
	if r.Running {
		r.Next = ""
	}
	return r, nil
}

func (r statusResult) writeText(w io.Writer) {
	r.writeCluster(w)
	if r.Backend != "" {
		fmt.Fprintf(w, "\nBackend: %s\nAccount: %s\n", r.Backend, r.Account)
	}
	for rest := r.Timeline; len(rest) > 0; {
		length := 1
		for length < len(rest) && rest[length].Run == rest[0].Run {
			length++
		}
		r.writeRun(w, rest[:length], r.Running && length == len(rest))
		rest = rest[length:]
	}
	r.writeNext(w)
}

// With the other columns, a timeline this wide fits 80.
const timelineWidth = 30

// writeRun draws one command's stages against the time that the command took.
func (r statusResult) writeRun(w io.Writer, entries []stages.Entry, running bool) {
	end := func(e stages.Entry) time.Time {
		switch {
		case !e.End.IsZero():
			return e.End
		case running:
			return r.now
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
