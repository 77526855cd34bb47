package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/preflight"
	"provisioner/internal/preflight/offline"
)

func validateCommand() command {
	return command{
		name:  "validate",
		usage: "check the assets or an install-config.yaml, offline",
		description: "Reports every problem at once, and prints the cluster that would be built.\n" +
			"With --output json that includes every rule and policy.",
		examples: []string{"provisioner validate --dir mycluster", "provisioner validate --install-config install-config.yaml"},
		flags: []cli.Flag{
			&cli.StringFlag{Name: "install-config", Usage: "check this `FILE` in place of the asset directory", TakesFile: true},
			skipPreflightFlag(), bootstrapTimeoutFlag(),
		},
		run: validate,
	}
}

type validateResult struct {
	// Description is nil if there is an error among the Problems.
	Description *cluster.Description `json:"description,omitempty"`
	Problems    document.Problems    `json:"problems"`
	Preflight   *preflight.Report    `json:"preflight,omitempty"`
	// Preview marks the description of a bare install-config.
	Preview bool `json:"preview"`
	valid   bool
	next    string
}

func validate(ctx context.Context, s *session) (result, error) {
	outcome := &validateResult{Preview: s.cli.IsSet("install-config"), Problems: document.Problems{}}
	var checks []preflight.Check
	var describeErr error
	if outcome.Preview {
		config, err := s.readInstallConfig()
		if err != nil {
			outcome.Problems = append(outcome.Problems, document.ProblemsOf(err)...)
			return outcome, err
		}
		outcome.Description, describeErr = cluster.Preview(config)
		outcome.next = shellquote.Join("openshift-install", "create", "ignition-configs", "--dir", filepath.Dir(s.cli.String("install-config")))
	} else {
		loaded, err := assets.Load(s.dir)
		if err != nil {
			return nil, err
		}
		s.secrets.Add(loaded.Secrets()...)
		outcome.Description, describeErr = cluster.Describe(loaded)
		outcome.next = s.suggest("provisioner", "plan")
		checks = offline.AssetChecks(loaded, time.Now(), s.cli.Duration("bootstrap-timeout"))
	}
	outcome.Problems = append(outcome.Problems, document.ProblemsOf(describeErr)...)
	if d := outcome.Description; d != nil {
		outcome.Problems = append(outcome.Problems, d.Problems...)
	}
	checks = append(append(offline.ProblemChecks(outcome.Problems), checks...), offline.ShimCheck(outcome.Description))

	var err error
	outcome.Preflight, err = s.runChecks(ctx, checks, preflight.Options{Skip: s.cli.StringSlice("skip-preflight")})
	err = errors.Join(describeErr, err)
	outcome.valid = err == nil
	return outcome, err
}

func (s *session) readInstallConfig() (*installconfig.Config, error) {
	path := s.cli.String("install-config")
	if path == "" {
		return nil, usageError(s.cli, "--install-config is empty")
	}
	content, err := assets.ReadFile("", path)
	if err != nil {
		return nil, err
	}
	config, err := installconfig.Parse(path, content)
	s.secrets.Add(assets.ConfigSecrets(config)...)
	return config, err
}

func (r *validateResult) writeText(w io.Writer) {
	if r.Description != nil {
		writeDescription(w, r.Description)
		fmt.Fprintln(w)
	}
	switch {
	case !r.valid:
		fmt.Fprintln(w, "The check failed, and nothing was changed.\nNext:", nextAfterMending)
		return
	case r.Preview:
		fmt.Fprintln(w, "The install-config is valid. openshift-install will choose the ID's last five\ncharacters, the image, and any instance type that is not given.")
	default:
		fmt.Fprintln(w, "The assets are valid.")
	}
	fmt.Fprintln(w, "Next:", r.next)
}

func writeDescription(w io.Writer, d *cluster.Description) {
	writeCluster(w, d)
	fmt.Fprintln(w)
	rows := [][]string{{"KIND", "NAME", "DETAIL"}}
	for _, resource := range d.Resources() {
		detail := resource.Detail
		if resource.Existing {
			detail = joinDetail("existing", detail)
		}
		rows = append(rows, []string{resource.Kind, cmp.Or(resource.Name, "-"), detail})
	}
	writeTable(w, rows)
	writeWorkers(w, d)
	if d.AWS != nil && len(d.AWS.Subnets) == 0 {
		fmt.Fprintln(w, "\nA pool names no zones, so each zone of the region gets two subnets, a NAT\ngateway and an elastic IP. To use fewer, set zones for every pool.")
	}
}

func writeCluster(w io.Writer, d *cluster.Description) {
	place := "OpenStack cloud " + d.Cloud
	if d.AWS != nil {
		place = "AWS " + d.Region + ", names " + string(d.Generation)
		if !d.External {
			place += ", internal"
		}
	}
	rows := [][]string{{"Cluster", d.InfraID}, {"Domain", d.Domain}, {"Place", place}}
	if d.Proxy != nil {
		rows = append(rows, []string{"Proxy", "used by the bootstrap machine"})
	}
	writeTable(w, rows)
}

func writeWorkers(w io.Writer, d *cluster.Description) {
	rows := [][]string{{"MACHINE SET", "WORKERS", "DETAIL"}}
	if d.AWS != nil {
		for _, set := range d.AWS.Workers {
			rows = append(rows, []string{set.Name, strconv.Itoa(set.Replicas), set.Summary()})
		}
	} else {
		for _, set := range d.OpenStack.Workers {
			rows = append(rows, []string{set.Name, strconv.Itoa(set.Replicas), set.Summary()})
		}
	}
	if len(rows) > 1 {
		fmt.Fprintln(w, "\nThe cluster itself makes its workers:")
		writeTable(w, rows)
	}
}

func joinDetail(first, second string) string {
	if second == "" {
		return first
	}
	return first + ", " + second
}
