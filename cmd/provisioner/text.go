package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kballard/go-shellquote"
)

// writeTable aligns rows in columns.
func writeTable(w io.Writer, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // a strings.Builder cannot fail
	for line := range strings.Lines(aligned.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// count is a number with its noun.
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// nextAfterMending follows a failure. It repeats no flags, since one may hold a secret.
const nextAfterMending = "mend any cause named above, and run the same command again"

// hasOwnFlags reports whether flags were given that a suggested command would
// drop. --backend is not one: it is recorded, or else suggested.
func (s *session) hasOwnFlags() bool {
	return slices.ContainsFunc(s.cli.LocalFlagNames(), func(name string) bool { return name != "backend" && !isGlobalFlag(name) })
}

// suggest is a command to run next, on the cluster that this one was given.
func (s *session) suggest(words ...string) string {
	if s.target.InfraID != "" {
		words = append(words, "--infra-id", s.target.InfraID, "--"+s.placeFlag, s.target.Place.Name)
	} else if dir, given := global(s.cli, "dir"); given {
		words = append(words, "--dir", dir)
	}
	return shellquote.Join(words...)
}
