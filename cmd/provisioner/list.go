package main

import (
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/kballard/go-shellquote"

	"provisioner/client"
)

func listCommand() command {
	return command{
		name:              "list",
		usage:             "find clusters by their tags, whoever made them",
		examples:          []string{"provisioner list --region us-east-2", "provisioner list --cloud openstack"},
		flags:             placeFlags(),
		safeWithoutResult: true,
		run: func(ctx context.Context, s *session) (*result, error) {
			r, err := s.client.List(ctx, client.ListOptions{Place: s.target.Place})
			return show(r, s.writeList), err
		},
	}
}

func (s *session) writeList(w io.Writer, r *client.ListResult) {
	if len(r.Clusters) == 0 {
		fmt.Fprintln(w, "No cluster was found.")
		return
	}
	rows := [][]string{{"INFRA ID", "AGE", "MACHINES", "BOOTSTRAP"}}
	for _, c := range r.Clusters {
		since, bootstrap := "unknown", "none"
		if !c.Created.IsZero() {
			since = age(c.Created)
		}
		if c.BootstrapRunning {
			bootstrap = "running"
		}
		machines := strconv.Itoa(c.Machines)
		if c.DataOnly {
			machines = "only data is left"
		}
		rows = append(rows, []string{c.InfraID, since, machines, bootstrap})
	}
	writeTable(w, rows)
	fmt.Fprintf(w, "\nTo see what one holds:\n  provisioner destroy --dry-run %s --infra-id ID\n", shellquote.Join("--"+s.placeFlag, s.target.Place.Name))
}
