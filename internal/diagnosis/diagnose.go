package diagnosis

import (
	"cmp"
	"slices"
	"strings"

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
		root := suspects[0]
		if explained := slices.IndexFunc(suspects, func(f *failure) bool { return f.Cause != "" }); explained >= 0 {
			root = suspects[explained]
		}
		finding := root.finding()
		report.Finding = &finding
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
