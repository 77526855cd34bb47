package main

import (
	"fmt"
	"io"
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

// suggest is a command to run next, in the directory that this one was given.
func (s *session) suggest(words ...string) string {
	if dir, given := global(s.cli, "dir"); given {
		words = append(words, "--dir", dir)
	}
	return shellquote.Join(words...)
}
