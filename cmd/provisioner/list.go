package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/duration"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

func listCommand() command {
	return command{
		name:     "list",
		usage:    "find clusters by their tags, whoever made them",
		examples: []string{"provisioner list --region us-east-2", "provisioner list --cloud openstack"},
		flags:    placeFlags(),
		run:      list, safeWithoutResult: true,
	}
}

func placeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "region", Usage: "the AWS `REGION`"},
		&cli.StringFlag{Name: "cloud", Usage: "the OpenStack cloud's `NAME` in clouds.yaml"},
	}
}

// place is the Identity, short of a cluster, that placeFlags give.
func (s *session) place() (cluster.Identity, error) {
	switch region, name := s.cli.String("region"), s.cli.String("cloud"); {
	case (region == "") == (name == ""):
		return cluster.Identity{}, configError(errors.New("give either --region, for AWS, or --cloud, for OpenStack"))
	case region != "":
		return cluster.Identity{Platform: cluster.PlatformAWS, Region: region}, nil
	default:
		return cluster.Identity{Platform: cluster.PlatformOpenStack, Cloud: name}, nil
	}
}

func list(ctx context.Context, s *session) (result, error) {
	place, err := s.place()
	if err != nil {
		return nil, err
	}
	find, next := listAWS, shellquote.Join("--region", place.Region)
	if place.Platform == cluster.PlatformOpenStack {
		find, next = listOpenStack, shellquote.Join("--cloud", place.Cloud)
	}
	clusters, err := find(ctx, s, place)
	if err != nil {
		return nil, err
	}
	return listResult{Clusters: append([]cloud.Summary{}, clusters...), placeFlag: next}, nil
}

type listResult struct {
	Clusters  []cloud.Summary `json:"clusters"`
	placeFlag string
}

func (r listResult) writeText(w io.Writer) {
	if len(r.Clusters) == 0 {
		fmt.Fprintln(w, "No cluster was found.")
		return
	}
	rows := [][]string{{"INFRA ID", "AGE", "MACHINES", "BOOTSTRAP"}}
	for _, c := range r.Clusters {
		age, bootstrap := "unknown", "none"
		if !c.Created.IsZero() {
			age = duration.HumanDuration(max(time.Since(c.Created), 0))
		}
		if c.BootstrapRunning {
			bootstrap = "running"
		}
		machines := strconv.Itoa(c.Machines)
		if c.DataOnly {
			machines = "only data is left"
		}
		rows = append(rows, []string{c.InfraID, age, machines, bootstrap})
	}
	writeTable(w, rows)
	fmt.Fprintf(w, "\nTo see what one holds:\n  provisioner destroy --dry-run %s --infra-id ID\n", r.placeFlag)
}
