package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"provisioner/internal/redact"
)

const reportVersion = 1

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
	var out strings.Builder
	if f := r.Finding; f == nil {
		out.WriteString("No failure found.\n")
		if r.Progress != "" {
			fmt.Fprintf(&out, "Bootstrap machine: %s.\n", r.Progress)
		}
	} else {
		f.write(&out)
	}
	if len(r.Consequences) > 0 {
		out.WriteString("\nOnly consequences of this:\n")
	}
	for _, c := range r.Consequences {
		fmt.Fprintf(&out, "  - %s\n", c.Summary)
		for _, q := range c.Evidence {
			fmt.Fprintf(&out, "      %s: %s\n", q.Source, q.Line)
		}
	}
	if len(r.OtherFailures) > 0 {
		out.WriteString("\nOther failures:\n")
	}
	for _, f := range r.OtherFailures {
		fmt.Fprintf(&out, "  - %s\n", f.Headline())
		for _, line := range f.Evidence {
			fmt.Fprintf(&out, "      %s: %s\n", f.Source, line)
		}
	}
	if len(r.Gaps) > 0 {
		fmt.Fprintf(&out, "\nNot available:\n  - %s\n", strings.Join(r.Gaps, "\n  - "))
	}
	return out.String()
}

func (f *Finding) write(out *strings.Builder) {
	label := "Failure"
	if f.Cause == Unknown {
		label = "First failure"
	}
	fmt.Fprintf(out, "Cause: %s\n%s: %s", f.Summary, label, f.Failure)
	if f.Attempts > 1 {
		fmt.Fprintf(out, " (%d attempts)", f.Attempts)
	}
	fmt.Fprintf(out, "\nEvidence, from %s:\n", f.Source)
	for _, line := range f.Evidence {
		fmt.Fprintf(out, "    %s\n", line)
	}
	if f.Remedy != "" {
		fmt.Fprintf(out, "What to try: %s\n", f.Remedy)
	}
}

// sanitize makes all that came from the logs safe to print.
func (r *Report) sanitize(secrets *redact.Set) {
	clean := func(texts ...*string) {
		for _, text := range texts {
			*text = Printable(*text, secrets)
		}
	}
	cleanAll := func(texts []string) []string {
		texts = slices.Clone(texts)
		for i := range texts {
			clean(&texts[i])
		}
		return texts
	}
	cleanFinding := func(f *Finding) {
		clean(&f.Subject, &f.Summary, &f.Failure, &f.Unit, &f.Stage, &f.Source)
		f.Machines, f.Evidence = cleanAll(f.Machines), cleanAll(f.Evidence)
	}
	clean(&r.Progress)
	r.Gaps = cleanAll(r.Gaps)
	if r.Finding != nil {
		cleanFinding(r.Finding)
	}
	for i := range r.OtherFailures {
		cleanFinding(&r.OtherFailures[i])
	}
	for i := range r.Consequences {
		c := &r.Consequences[i]
		clean(&c.Summary)
		for j := range c.Evidence {
			clean(&c.Evidence[j].Source, &c.Evidence[j].Line)
		}
	}
}
