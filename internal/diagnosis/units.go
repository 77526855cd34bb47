package diagnosis

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

const (
	// Further back than this, a journal's errors are too often unrelated.
	journalWindow = 50
	maxEvidence   = 10
	// journald may stamp a line a little after the record that quotes it.
	journalLag = 2 * time.Second
	// A unit that is meant to run for ever never records a success. Once a
	// restart has lasted this long, its failure is over.
	settlingTime = time.Minute

	maxRecordsSize = 64 << 20
	maxRecordSize  = 1 << 20
	maxMessageSize = 32 << 10
	maxStepName    = 100
)

// imageUnits bring the images and programs that all other units need.
var imageUnits = []string{"node-image-pull", "release-image", "release-image-pivot"}

var (
	journalFailure = regexp.MustCompile(`Failed with result|Pull failed\. Retrying`)
	journalSuccess = regexp.MustCompile(`systemd\[1\]: (?:Started|Finished|\S+ (?:Succeeded|Deactivated successfully))`)
)

// Unfinished names the units whose journals could add to the diagnosis.
func (l *Logs) Unfinished() []string {
	return lo.FilterMap(l.sortedUnits(), func(u *unit, _ int) (string, bool) { return u.name, u.running() || u.failure() != nil })
}

func (l *Logs) sortedUnits() []*unit {
	return slices.SortedFunc(maps.Values(l.units), func(a, b *unit) int { return cmp.Compare(a.name, b.name) })
}

// unitFailures returns the failures that no unit has recovered from.
func (l *Logs) unitFailures() []*failure {
	if len(l.units) == 0 {
		return l.journalFailures()
	}
	return lo.Compact(lo.Map(l.sortedUnits(), func(u *unit, _ int) *failure { return l.unitFailure(u) }))
}

func (l *Logs) unitFailure(u *unit) *failure {
	journal, s := l.journals[u.name], u.failure()
	f := &failure{place: inUnit, Finding: Finding{Unit: u.name + ".service", Source: u.source}}
	if s != nil {
		f.Failure, f.Stage, f.Since, f.Attempts = s.describe(f.Unit), s.step, s.first, s.count
		f.Evidence = lastLines(lines(s.message), maxEvidence)
		if f.explain(u.source, f.Evidence, causes) || f.explain(journal.source, journal.between(s.began, s.ended), causes) {
			return f
		}
	}
	// Some faults leave no record: the unit retries inside a stage, or the disk
	// has no room for one.
	if u.running() && f.explain(journal.source, journal.between(u.started, u.seen), conclusiveCauses) {
		if s == nil {
			f.Stage, f.Since = u.last.Stage, u.started
			f.Failure = f.Unit + " is stuck" + lo.Ternary(f.Stage == "", "", " in stage "+f.Stage)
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
	units := lo.Values(lo.PickByKeys(l.units, imageUnits))
	return lo.NoneBy(units, func(u *unit) bool { return u.failure() != nil }) &&
		lo.SomeBy(units, func(u *unit) bool { return u.last.Result == "success" && !u.last.Timestamp.Before(at) })
}

// journalFailures serves releases that keep no service records, and a machine
// that could write none. It looks at the units that bootstrap needs, in order.
func (l *Logs) journalFailures() (failures []*failure) {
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
		f.explain(journal.source, lastLines(all[:at+1], journalWindow), causes)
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

// record is an entry of a unit's service records.
type record struct {
	Timestamp                      time.Time
	Phase, Result                  string
	Stage, PreCommand, PostCommand string
	ErrorMessage                   string
}

// streak is the failures in a row of one step of a unit.
type streak struct {
	// kind is the first word of a phase: service, stage, pre-command or
	// post-command.
	kind, step string
	count      int
	first      time.Time
	// began, ended and message are those of the latest attempt.
	began, ended time.Time
	message      string
}

// extend returns next as the continuation of s, if it is the same step.
func (s *streak) extend(next *streak) *streak {
	if next == nil || !s.is(next.kind, next.step) {
		return cmp.Or(next, s)
	}
	joined := *next
	joined.first, joined.count = s.first, s.count+next.count
	return &joined
}

func (s *streak) describe(unit string) string {
	return unit + " failed" + lo.Ternary(s.step == "", "", " in "+s.kind+" "+s.step)
}

func (s *streak) is(kind, step string) bool { return s != nil && s.kind == kind && s.step == step }

// unit is where a systemd unit stands after all its records.
type unit struct {
	name, source string
	// seen is when the records were copied.
	seen time.Time
	last record
	// started is the time of the latest start of anything.
	started time.Time
	// stageFailure is of the current run, and fatal is what ended earlier ones.
	stageFailure, fatal *streak
	// configServerSince is when the machine config server was first set up.
	configServerSince time.Time
}

func readRecords(name string, m Member) (u *unit, err error) {
	u = &unit{name: name, source: sourceName(m.Name), seen: m.Modified}
	file := &io.LimitedReader{R: m.Content, N: maxRecordsSize}
	entry := &io.LimitedReader{R: file, N: maxRecordSize}
	if err = u.replay(entry); err != nil && (file.N == 0 || entry.N == 0) {
		return nil, fmt.Errorf("it is past the limit of %d MiB, or %d MiB an entry", maxRecordsSize>>20, maxRecordSize>>20)
	}
	return u, err
}

// replay renews the reader's allowance for each entry.
func (u *unit) replay(entry *io.LimitedReader) error {
	records := json.NewDecoder(entry)
	if open, err := records.Token(); err != nil || open != json.Delim('[') {
		return errors.New("it is not a JSON array")
	}
	for records.More() {
		entry.N = maxRecordSize
		var r record
		if err := records.Decode(&r); err != nil {
			return err
		}
		if max(len(r.Phase), len(r.Result), len(r.Stage), len(r.PreCommand), len(r.PostCommand)) > maxStepName {
			return errors.New("it has an overlong name")
		}
		if over := len(r.ErrorMessage) - maxMessageSize; over > 0 {
			_, wholeLines, _ := strings.Cut(r.ErrorMessage[over:], "\n")
			r.ErrorMessage = strings.Clone(wholeLines)
		}
		u.apply(r)
	}
	_, err := records.Token()
	return err
}

func (u *unit) apply(r record) {
	kind, edge, _ := strings.Cut(r.Phase, " ")
	step := cmp.Or(r.Stage, r.PreCommand, r.PostCommand)
	switch {
	case edge == "start":
		u.begin(kind, step)
		u.started = r.Timestamp
	case r.Result == "success":
		u.stageFailure = nil
		if kind == "service" || u.fatal.is(kind, step) {
			u.fatal = nil
		}
		if step == "mco-bootstrap" && u.configServerSince.IsZero() {
			u.configServerSince = r.Timestamp
		}
	case r.Result == "failure":
		u.fail(&streak{kind: kind, step: step, count: 1, first: r.Timestamp, began: u.started, ended: r.Timestamp, message: r.ErrorMessage})
	}
	u.last = r
	u.seen = lo.Latest(u.seen, r.Timestamp)
}

func (u *unit) begin(kind, step string) {
	switch {
	case kind == "stage" && !u.stageFailure.is(kind, step):
		// A script that moves on to another stage has put up with the failure.
		u.stageFailure = nil
	case kind == "service":
		u.fatal, u.stageFailure = u.fatal.extend(u.stageFailure), nil
		if u.fatal != nil && u.fatal.kind == "pre-command" {
			u.fatal = nil
		}
	}
}

func (u *unit) fail(s *streak) {
	if s.kind == "stage" {
		u.stageFailure = u.stageFailure.extend(s)
		return
	}
	// A script that exits inside a stage records the one failure twice.
	if u.stageFailure != nil && u.last.Phase == "stage end" {
		s = u.stageFailure
	}
	u.fatal, u.stageFailure = u.fatal.extend(s), nil
}

// failure returns what the unit has not recovered from, if anything.
func (u *unit) failure() *streak {
	s := u.fatal.extend(u.stageFailure)
	if s != nil && s.kind == "service" && u.running() && u.seen.Sub(s.ended) > settlingTime {
		return nil
	}
	return s
}

func (u *unit) running() bool {
	return u.last.Phase != "" && (!strings.HasSuffix(u.last.Phase, " end") || u.last.Phase == "stage end")
}

// position says in a few words where the unit stands.
func (u *unit) position() string {
	switch s := u.failure(); {
	case s != nil:
		return s.describe(u.name)
	case u.last.Phase == "stage start":
		return u.name + " is in stage " + u.last.Stage
	case u.running():
		return u.name + " is running"
	}
	return u.name + " has finished"
}
