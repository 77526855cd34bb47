package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

const (
	// Further back than this, a journal's errors are too often unrelated.
	journalWindow = 50
	maxEvidence   = 10
	// journald may stamp a line a little after the record that quotes it.
	journalLag = 2 * time.Second
)

// imageUnits bring the images and programs that all other units need.
var imageUnits = []string{"node-image-pull", "release-image", "release-image-pivot"}

var (
	journalFailure = regexp.MustCompile(`Failed with result|Pull failed\. Retrying`)
	journalSuccess = regexp.MustCompile(`systemd\[1\]: (?:Started|Finished|\S+ (?:Succeeded|Deactivated successfully))`)
)

// Unfinished names the units whose journals could add to the diagnosis.
func (l *Logs) Unfinished() []string {
	var names []string
	for _, u := range l.sortedUnits() {
		if u.running() || u.failure() != nil {
			names = append(names, u.name)
		}
	}
	return names
}

func (l *Logs) sortedUnits() []*unit {
	return slices.SortedFunc(maps.Values(l.units), func(a, b *unit) int { return cmp.Compare(a.name, b.name) })
}

// unitFailures returns the failures that no unit has recovered from.
func (l *Logs) unitFailures() []*failure {
	if len(l.units) == 0 {
		return l.journalFailures()
	}
	var failures []*failure
	for _, u := range l.sortedUnits() {
		if f := l.unitFailure(u); f != nil {
			failures = append(failures, f)
		}
	}
	return failures
}

func (l *Logs) unitFailure(u *unit) *failure {
	journal, s := l.journals[u.name], u.failure()
	f := &failure{place: inUnit, Finding: Finding{Unit: u.name + ".service", Source: u.source}}
	if s != nil {
		f.Failure, f.Since, f.Attempts, f.Evidence = f.Unit+" failed", s.first, s.count, lastLines(lines(s.message), maxEvidence)
		if s.step != "" {
			f.Stage, f.Failure = s.step, fmt.Sprintf("%s failed in %s %s", f.Unit, s.kind, s.step)
		}
		if f.explain(u.source, f.Evidence, anyCause) || f.explain(journal.source, journal.between(s.began, s.ended), anyCause) {
			return f
		}
	}
	// Some faults leave no record: the unit retries inside a stage, or the disk
	// has no room for one.
	if u.running() && f.explain(journal.source, journal.between(u.started, u.seen), conclusiveCause) {
		if s == nil {
			f.Failure, f.Stage, f.Since = f.Unit+" is stuck", u.last.Stage, u.started
			if f.Stage != "" {
				f.Failure += " in stage " + f.Stage
			}
		}
		return f
	}
	if s == nil || f.lacksProgram() && l.imageArrivedAfter(s.ended) {
		return nil
	}
	return f
}

// imageArrivedAfter reports whether programs that were missing at a time have
// come since, so that the next restart will find them.
func (l *Logs) imageArrivedAfter(at time.Time) bool {
	arrived := false
	for _, name := range imageUnits {
		if u := l.units[name]; u != nil {
			if u.failure() != nil {
				return false
			}
			arrived = arrived || u.last.Result == "success" && !u.last.Timestamp.Before(at)
		}
	}
	return arrived
}

// journalFailures serves releases that keep no service records, and a machine
// that could write none. It looks at the units that bootstrap needs, in order.
func (l *Logs) journalFailures() []*failure {
	var failures []*failure
	for _, name := range append(slices.Clone(imageUnits), "crio-configure", "bootkube") {
		journal := l.journals[name]
		all := lines(journal.text)
		at := lastIndex(all, journalFailure)
		if at < 0 || lastIndex(all, journalSuccess) > at {
			continue
		}
		f := &failure{place: inUnit, Finding: Finding{
			Unit: name + ".service", Failure: name + ".service failed", Source: journal.source, Evidence: lastLines(all[:at+1], 4),
		}}
		f.explain(journal.source, lastLines(all[:at+1], journalWindow), anyCause)
		failures = append(failures, f)
	}
	return failures
}

// progress says how far the bootstrap machine has come.
func (l *Logs) progress() string {
	// The pivot reboots, and so may never record its end.
	if u := l.units["bootkube"]; u != nil && u.last.Stage != "" {
		return u.position()
	}
	for _, name := range append(slices.Clone(imageUnits), "bootkube") {
		if u := l.units[name]; u != nil && (u.running() || u.failure() != nil || name == "bootkube") {
			return u.position()
		}
	}
	if units := l.sortedUnits(); len(units) > 0 {
		return slices.MaxFunc(units, func(a, b *unit) int { return a.last.Timestamp.Compare(b.last.Timestamp) }).position()
	}
	return l.ignitionProgress()
}

// between returns the last lines that a journal has from a span of time.
func (e excerpt) between(from, to time.Time) []string {
	var found []string
	var at time.Time // A line without a time continues the one before.
	for _, line := range lines(e.text) {
		if stamp, err := time.Parse(time.Stamp, line[:min(len(line), len(time.Stamp))]); err == nil {
			// Journals give no year.
			if at = stamp.AddDate(to.Year(), 0, 0); at.After(to.AddDate(0, 6, 0)) {
				at = at.AddDate(-1, 0, 0)
			}
		}
		if !at.Before(from) && !at.After(to.Add(journalLag)) {
			found = append(found, line)
		}
	}
	return lastLines(found, journalWindow)
}
