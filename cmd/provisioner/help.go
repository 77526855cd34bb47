package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
)

// helpTemplate is a command's whole help. The library's own puts each flag and
// its meaning on one line, which is far wider than a terminal.
func (c command) helpTemplate(fullName string) string {
	subcommands := table(lo.Map(c.subcommands, func(sub command, _ int) []string { return []string{sub.name, sub.usage} }))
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
		{"COMMANDS", subcommands},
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

// The shell reruns the line with this flag to get candidates. After "--" it is
// a stray argument, which every command refuses, so Tab never runs one.
const completionFlag = "--generate-bash-completion"

// Both scripts leave the word after a flag to the shell's file names.
const bashCompletion = `_provisioner() {
	local current=${COMP_WORDS[COMP_CWORD]} words=("${COMP_WORDS[@]:0:COMP_CWORD}")
	case ${words[COMP_CWORD-1]} in -* | =) [[ $current == -* ]] || return ;; esac
	[[ $current == -* ]] && words+=("${current/%--/-}")
	COMPREPLY=($(compgen -W "$("${words[@]}" ` + completionFlag + ` 2>/dev/null)" -- "$current"))
}
complete -o default -F _provisioner provisioner
`

const zshCompletion = `_provisioner() {
	local current=${words[CURRENT]} before=("${(@Q)words[1,CURRENT-1]}")
	if compset -P 1 '-*=' || [[ ${before[-1]} == -* && $current != -* ]]; then
		_files
		return
	fi
	[[ $current == -* ]] && before+=("${current/%--/-}")
	compadd -- ${(f)"$("${before[@]}" ` + completionFlag + ` 2>/dev/null)"}
}
((${+functions[compdef]})) || { autoload -Uz compinit && compinit -i; }
compdef _provisioner provisioner
`

func completionCommand() command {
	return command{
		name:     "completion",
		usage:    "print the completion script for bash or zsh",
		argument: "SHELL",
		examples: []string{"source <(provisioner completion bash)"},
		run: func(_ context.Context, s *session) error {
			script, known := map[string]string{"bash": bashCompletion, "zsh": zshCompletion}[s.cli.Args().First()]
			if !known {
				return usageError(s.cli, "there is no completion for %q", s.cli.Args().First())
			}
			s.result = map[string]string{"script": script}
			s.printf("%s", script)
			return nil
		},
	}
}
