package diagnosis

import (
	"regexp"
	"slices"
	"strings"
)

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
