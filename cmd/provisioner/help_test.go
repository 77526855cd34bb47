package main

import (
	"slices"
	"strings"
	"testing"
)

func TestHelpHasExamplesAndFlagsWithinEightyColumns(t *testing.T) {
	var check func(path []string, c command)
	check = func(path []string, c command) {
		code, help, _ := invoke(t, append(slices.Clone(path), "--help")...)
		wanted := []string{"--output FORMAT"}
		if len(path) > 0 {
			wanted = append(wanted, "EXAMPLES:\n   ")
		}
		for _, flag := range c.allFlags() {
			if len(path) == 0 {
				break
			}
			wanted = append(wanted, "\n   --"+flag.Names()[0])
		}
		for _, want := range wanted {
			if code != exitOK || !strings.Contains(help, want) {
				t.Errorf("%v: exit %d, and no %q in:\n%s", path, code, want, help)
			}
		}
		for line := range strings.SplitSeq(help, "\n") {
			if len(line) > 80 {
				t.Errorf("%v: too wide: %s", path, line)
			}
		}
		for _, sub := range c.subcommands {
			if !sub.hidden {
				check(append(slices.Clone(path), sub.name), sub)
			}
		}
	}
	check(nil, command{subcommands: allCommands()})
}
