package main

import (
	"context"
	"fmt"
	"io"
)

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

type completionResult struct {
	Script string `json:"script"`
}

func writeScript(w io.Writer, r *completionResult) { fmt.Fprint(w, r.Script) }

func completionCommand() command {
	return command{
		name:     "completion",
		usage:    "print the completion script for bash or zsh",
		argument: "SHELL",
		examples: []string{"source <(provisioner completion bash)"},
		run: func(_ context.Context, s *session) (*result, error) {
			switch shell := s.cli.Args().First(); shell {
			case "bash":
				return show(&completionResult{bashCompletion}, writeScript), nil
			case "zsh":
				return show(&completionResult{zshCompletion}, writeScript), nil
			default:
				return nil, usageError(s.cli, "there is no completion for %q", shell)
			}
		},
	}
}
