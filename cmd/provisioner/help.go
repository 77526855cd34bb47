package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// helpTemplate is a command's whole help. The library's own puts each flag and
// its meaning on one line, which is far wider than a terminal.
func (c command) helpTemplate(fullName string) string {
	var subcommands strings.Builder
	var rows [][]string
	for _, sub := range c.subcommands {
		rows = append(rows, []string{sub.name, sub.usage})
	}
	writeTable(&subcommands, rows)

	call := "provisioner " + fullName
	if c.run == nil {
		call += " COMMAND"
	}
	var sections []string
	for _, section := range []struct{ title, body string }{
		{"NAME", "provisioner " + fullName + " - " + c.usage},
		{"USAGE", strings.TrimSpace(call+" "+c.argument) + " [options]"},
		{"DESCRIPTION", c.description},
		{"EXAMPLES", strings.Join(c.shownExamples(), "\n")},
		{"COMMANDS", subcommands.String()},
		{"OPTIONS", describeFlags(c.allFlags())},
	} {
		if body := strings.TrimSpace(section.body); body != "" {
			sections = append(sections, section.title+":\n"+indent(body, "   ")+"\n")
		}
	}
	// As one quoted string, so that none of the text is taken for a template.
	return fmt.Sprintf("{{%q}}", strings.Join(sections, "\n"))
}

// shownExamples lends a mere group of commands the first example of each.
func (c command) shownExamples() []string {
	if c.run != nil {
		return c.examples
	}
	var examples []string
	for _, sub := range c.subcommands {
		if own := sub.shownExamples(); len(own) > 0 {
			examples = append(examples, own[0])
		}
	}
	return examples
}

func describeFlags(flags []cli.Flag) string {
	var text strings.Builder
	for _, flag := range flags {
		names, meaning, _ := strings.Cut(flag.String(), "\t")
		names, _, _ = strings.Cut(names, " [ ") // the library names a repeatable flag twice
		meaning = strings.Replace(meaning, " [$", "\n[$", 1)
		fmt.Fprintf(&text, "%s\n%s\n", names, indent(meaning, "    "))
	}
	return text.String()
}

func indent(text, margin string) string {
	return margin + strings.ReplaceAll(text, "\n", "\n"+margin)
}
