package diagnosis

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/redact"
)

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
	report := &Report{Version: reportVersion, Progress: l.progress(), Gaps: l.gaps()}
	failures := l.unitFailures()
	if f := l.bootstrapIgnitionFailure(); f != nil {
		failures = slices.Insert(failures, 0, f)
	}
	slices.SortStableFunc(failures, func(a, b *failure) int { return a.Since.Compare(b.Since) })

	// Units start side by side, so one may miss a program before another has
	// failed to bring it, or while that is still at work.
	suspects := slices.DeleteFunc(slices.Clone(failures), (*failure).lacksProgram)
	if len(suspects) == 0 && !slices.ContainsFunc(l.Unfinished(), func(name string) bool { return slices.Contains(imageUnits, name) }) {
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

func anyCause(cause) bool { return true }

func conclusiveCause(c cause) bool { return c.conclusive }

// explain looks among lines for a cause of the failure, and quotes its line.
func (f *failure) explain(source string, lines []string, eligible func(cause) bool) bool {
	for _, c := range causes {
		if c.in&f.place == 0 || !eligible(c) {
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
	if finding.Cause == "" {
		finding.Cause, finding.Summary = Unknown, "no known cause matches"
	}
	return finding
}

var (
	missingProgram = regexp.MustCompile(`\b(?:oc|crictl|kubelet|hyperkube|crio\.conf): (?:command not found|No such file or directory)`)
	sshUnreachable = regexp.MustCompile(`ssh: connect to host \S+ port 22: `)
)

// symptom is an error that follows from another and misleads on its own.
type symptom struct {
	pattern *regexp.Regexp
	follows func(root *failure) bool
	summary string
}

var symptoms = []symptom{
	{missingProgram, (*failure).inImageUnit, "commands are missing, because they come with the image that was never installed"},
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

func (f *failure) inImageUnit() bool {
	return slices.Contains(imageUnits, strings.TrimSuffix(f.Unit, ".service"))
}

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
