package diagnosis

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/redact"
)

// Unknown is the Cause of a failure that the table of causes does not explain.
const Unknown = "unknown"

// Report is the diagnosis of one bootstrap.
type Report struct {
	Version int `json:"version"`
	// Finding is the earliest failure with a known cause, else the first
	// failure. It is nil if nothing has failed.
	Finding      *Finding      `json:"finding"`
	Consequences []Consequence `json:"consequences,omitempty"`
	// OtherFailures are not known to follow from the finding.
	OtherFailures []Finding `json:"otherFailures,omitempty"`
	// Progress says how far the bootstrap machine came, if that is known.
	Progress string `json:"progress,omitempty"`
	// Gaps say what evidence is lacking.
	Gaps []string `json:"gaps,omitempty"`
}

// Finding is a failure and its cause.
type Finding struct {
	Cause string `json:"cause"`
	// Subject is the host, image or file that the cause concerns.
	Subject string `json:"subject,omitempty"`
	// Summary says why, and Failure says what failed.
	Summary  string    `json:"summary"`
	Failure  string    `json:"failure"`
	Unit     string    `json:"unit,omitempty"`
	Stage    string    `json:"stage,omitempty"`
	Machines []string  `json:"machines,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	Attempts int       `json:"attempts,omitempty"`
	// Source is the file of the bundle that Evidence is quoted from.
	Source   string   `json:"source"`
	Evidence []string `json:"evidence,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`
}

// Consequence is an error that goes away with the finding.
type Consequence struct {
	Summary  string  `json:"summary"`
	Evidence []Quote `json:"evidence"`
}

// Quote is a line of a file of the bundle.
type Quote struct {
	Source string `json:"source"`
	Line   string `json:"line"`
}

// Headline is the finding in one line.
func (f *Finding) Headline() string { return f.Failure + ": " + f.Summary }

// String is the report for a person to read.
func (r *Report) String() string {
	text := "No failure found.\n"
	if r.Finding != nil {
		text = r.Finding.text()
	} else if r.Progress != "" {
		text += "Bootstrap machine: " + r.Progress + ".\n"
	}
	section := func(title string, items []string) {
		if len(items) > 0 {
			text += "\n" + title + ":" + eachAfter("\n  - ", items) + "\n"
		}
	}
	section("Only consequences of this", lo.Map(r.Consequences, func(c Consequence, _ int) string {
		return c.Summary + eachAfter("\n      ", lo.Map(c.Evidence, func(q Quote, _ int) string { return q.Source + ": " + q.Line }))
	}))
	section("Other failures", lo.Map(r.OtherFailures, func(f Finding, _ int) string {
		return f.Headline() + eachAfter("\n      "+f.Source+": ", f.Evidence)
	}))
	section("Not available", r.Gaps)
	return text
}

func (f *Finding) text() string {
	text := fmt.Sprintf("Cause: %s\n%s: %s", f.Summary, lo.Ternary(f.Cause == Unknown, "First failure", "Failure"), f.Failure)
	if f.Attempts > 1 {
		text += fmt.Sprintf(" (%d attempts)", f.Attempts)
	}
	text += "\nEvidence, from " + f.Source + ":" + eachAfter("\n    ", f.Evidence) + "\n"
	return text + lo.Ternary(f.Remedy == "", "", "What to try: "+f.Remedy+"\n")
}

func eachAfter(prefix string, items []string) string {
	return strings.Join(append([]string{""}, items...), prefix)
}

// sanitize makes all that came from the logs safe to print.
func (r *Report) sanitize(secrets *redact.Set) {
	texts := append(lo.ToSlicePtr(r.Gaps), &r.Progress)
	for _, f := range lo.Compact(append(lo.ToSlicePtr(r.OtherFailures), r.Finding)) {
		texts = append(texts, &f.Subject, &f.Summary, &f.Failure, &f.Unit, &f.Stage, &f.Source)
		texts = slices.Concat(texts, lo.ToSlicePtr(f.Machines), lo.ToSlicePtr(f.Evidence))
	}
	for _, c := range lo.ToSlicePtr(r.Consequences) {
		texts = append(texts, &c.Summary)
		for _, q := range lo.ToSlicePtr(c.Evidence) {
			texts = append(texts, &q.Source, &q.Line)
		}
	}
	for _, text := range texts {
		*text = Printable(*text, secrets)
	}
}

// failure is something that went wrong and has not mended. Its Cause is empty
// until explain finds one.
type failure struct {
	Finding
	place place
	// independent marks a control-plane failure that no failure of the
	// bootstrap machine accounts for.
	independent bool
}

// Diagnose reports the earliest cause in the logs. Quoted text is redacted.
func (l *Logs) Diagnose(secrets *redact.Set) *Report {
	report := &Report{Version: 1, Progress: l.progress(), Gaps: l.gaps()}
	failures := l.unitFailures()
	if f := l.bootstrapIgnitionFailure(); f != nil {
		failures = slices.Insert(failures, 0, f)
	}
	slices.SortStableFunc(failures, func(a, b *failure) int { return a.Since.Compare(b.Since) })

	// Units start side by side, so one may miss a program before another has
	// failed to bring it, or while that is still at work.
	suspects := slices.DeleteFunc(slices.Clone(failures), (*failure).lacksProgram)
	if len(suspects) == 0 && lo.None(l.Unfinished(), imageUnits) {
		suspects = slices.Clone(failures)
	}
	if masters, overdue := l.mastersFailure(); masters != nil {
		starved := slices.ContainsFunc(suspects, func(f *failure) bool {
			return f.starvesMasters() && (masters.Since.IsZero() || f.Since.Before(masters.Since))
		})
		if overdue && (masters.independent || !starved) {
			suspects = append(suspects, masters)
		}
		if overdue || starved {
			failures = append(failures, masters)
		}
	}
	if len(suspects) > 0 {
		root := lo.FindOrElse(suspects, suspects[0], func(f *failure) bool { return f.Cause != "" })
		report.Finding = new(root.finding())
		l.sortOut(report, root, failures)
	}
	report.sanitize(secrets)
	return report
}

func (l *Logs) gaps() []string {
	const most = 50
	gaps := slices.Concat(lastLines(lines(l.missing.text), most), l.unreadable)
	if len(l.units) == 0 {
		gaps = append(gaps, "there are no service records: the bootstrap machine was not reached, or had written none")
	}
	return gaps
}

// explain looks among lines for a cause of the failure, and quotes its line.
func (f *failure) explain(source string, lines []string, eligible []cause) bool {
	for _, c := range eligible {
		if c.in&f.place == 0 {
			continue
		}
		for _, line := range slices.Backward(lines) {
			// After its mirrors' errors podman gives the original registry's,
			// which a disconnected site is not meant to reach.
			mirrorsOnly, _, _ := strings.Cut(line, "]): ")
			for _, pattern := range c.patterns {
				if pattern.MatchString(mirrorsOnly) {
					f.Cause, f.Subject, f.Remedy = c.id, capture(pattern, mirrorsOnly), c.remedy
					f.Summary = strings.Join(strings.Fields(strings.ReplaceAll(c.summary, "SUBJECT", cmp.Or(f.Subject, c.unnamed))), " ")
					f.Source, f.Evidence = source, []string{line}
					return true
				}
			}
		}
	}
	return false
}

func (f *failure) lacksProgram() bool {
	return f.Cause == "" && lastIndex(f.Evidence, missingProgram) >= 0
}

func (f *failure) finding() Finding {
	finding := f.Finding
	finding.Cause, finding.Summary = cmp.Or(f.Cause, Unknown), cmp.Or(f.Summary, "no known cause matches")
	return finding
}

var (
	missingProgram = regexp.MustCompile(`\b(?:oc|crictl|kubelet|hyperkube|crio\.conf): (?:command not found|No such file or directory)`)
	sshUnreachable = regexp.MustCompile(`ssh: connect to host \S+ port 22: `)
)

// symptoms are errors that follow from another and mislead on their own.
var symptoms = []struct {
	pattern *regexp.Regexp
	follows func(root *failure) bool
	summary string
}{
	{
		missingProgram,
		func(root *failure) bool {
			return slices.Contains(imageUnits, strings.TrimSuffix(root.Unit, ".service"))
		},
		"commands are missing, because they come with the image that was never installed",
	},
	{sshUnreachable, (*failure).starvesMasters, "the control plane refuses SSH, because sshd starts only once a machine has its config"},
	{
		regexp.MustCompile(`(?:connection to the server \S+:6443 was refused|:6443: connect: connection refused)`),
		func(root *failure) bool { return root.place != inMasterIgnition },
		"the API does not answer, because bootstrap never got as far as running it",
	},
	{
		regexp.MustCompile(`error while checking pod status`),
		func(root *failure) bool { return root.place == inMasterIgnition },
		"bootkube timed out, because it waits for pods on the control plane",
	},
}

const mastersWaitSummary = "the control plane is still waiting for its config, which the bootstrap machine has yet to serve"

// starvesMasters reports whether the failure keeps the control plane from its
// config. From the stage cb-bootstrap on, the config server runs regardless.
func (f *failure) starvesMasters() bool { return f.Stage != "cb-bootstrap" }

// sortOut files each failure but the root as its consequence or as a failure
// of its own, and adds the consequences that the gather script ran into.
func (l *Logs) sortOut(report *Report, root *failure, failures []*failure) {
	add := func(summary, source, line string) {
		at := slices.IndexFunc(report.Consequences, func(c Consequence) bool { return c.Summary == summary })
		if at < 0 {
			at = len(report.Consequences)
			report.Consequences = append(report.Consequences, Consequence{Summary: summary})
		}
		const enough = 4
		if c, q := &report.Consequences[at], (Quote{source, line}); len(c.Evidence) < enough && !slices.Contains(c.Evidence, q) {
			c.Evidence = append(c.Evidence, q)
		}
	}
	addSymptoms := func(source string, lines []string) (found bool) {
		for _, s := range symptoms {
			for _, line := range lines {
				if s.follows(root) && s.pattern.MatchString(line) {
					add(s.summary, source, line)
					found = true
				}
			}
		}
		return found
	}
	for _, f := range failures {
		switch {
		case f == root:
		case f.place == inMasterIgnition && !f.independent && root.starvesMasters():
			add(mastersWaitSummary, f.Source, f.Evidence[len(f.Evidence)-1])
		case f.Cause != "" && f.Cause == root.Cause && f.Subject == root.Subject:
			add(f.Failure+", for the same reason", f.Source, f.Evidence[len(f.Evidence)-1])
		case f.Cause == "" && addSymptoms(f.Source, f.Evidence):
		default:
			report.OtherFailures = append(report.OtherFailures, f.finding())
		}
	}
	addSymptoms(l.gatherLog.source, lines(l.gatherLog.text))
}
