package main

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/client"
)

func applyCommand() command {
	var o client.ApplyOptions
	return command{
		name:  "apply",
		usage: "build the cluster, or resume building it",
		description: "Builds the infrastructure, waits for bootstrap and removes the bootstrap\n" +
			"machine. After any interruption, run the same command again.",
		examples: []string{
			"provisioner apply --dir mycluster",
			"provisioner apply --dir mycluster --backend=capi --preserve-bootstrap",
		},
		flags: slices.Concat([]cli.Flag{
			boolFlag("preserve-bootstrap", &o.PreserveBootstrap, "keep the bootstrap machine, for debugging [$"+client.PreserveVariable+"]"),
			boolFlag("no-wait", &o.NoWait, "stop once the machines exist, with bootstrap in place"),
			boolFlag("fail-fast", &o.FailFast, "stop waiting at the first diagnosis, though the machine might recover"),
			skipPreflightFlag(&o.SkipPreflight),
		}, sshFlags(&o.SSH),
			timeoutFlags(&o.Timeouts, "preflight", "provision", "controller", "api", "bootstrap", "etcd", "gather", "collect", "destroy")),
		backend: &o.Backend, safeWithoutResult: true,
		dir: &o.Dir, run: calling((*client.Client).Apply, &o, (*session).showCluster),
	}
}

func planCommand() command {
	var o client.PlanOptions
	return command{
		name:        "plan",
		usage:       "check against the cloud, and list what apply would make",
		description: "Runs apply's preflight checks. Changes nothing, in the cloud or on disk.",
		examples:    []string{"provisioner plan --dir mycluster", "provisioner plan --dir mycluster --output json"},
		flags:       append(timeoutFlags(&o.Timeouts, "preflight", "controller", "bootstrap"), skipPreflightFlag(&o.SkipPreflight)),
		backend:     &o.Backend, safeWithoutResult: true,
		dir: &o.Dir, run: calling((*client.Client).Plan, &o, (*session).showPlan),
	}
}

func (s *session) showPlan(r *client.PlanResult) {
	if s.failure != nil {
		s.println("The checks did not pass, and nothing was changed.\nNext:", nextAfterMending)
		return
	}
	if r.Provisioned {
		s.printf("Cluster %s is built in %s, and apply would create nothing.\nNext: %s\n", r.InfraID, r.Account, s.suggest("provisioner", "status"))
		return
	}
	s.showHeading(r.Description)
	rows := [][]string{{"ACTION", "KIND", "NAME", "DETAIL"}}
	total, temporary := map[client.Action]int{}, 0
	for _, resource := range r.Resources {
		action := string(resource.Action)
		if resource.Bootstrap {
			action += "*"
			temporary++
		}
		total[resource.Action]++
		rows = append(rows, []string{action, resource.Kind, cmp.Or(resource.Name, "-"), resource.Detail})
	}
	s.showTable(rows)
	s.printf("* %s removed once bootstrap is complete\n", count(temporary, "resource"))
	s.showWorkers(r.Description)
	s.printf("\n%s passed in %s. Nothing was changed.\n", count(len(r.Preflight.Ran), "check"), r.Account)
	s.printf("%d to create, %d to keep from an earlier run, %d of yours to use.\n", total[client.Create], total[client.Keep], total[client.Use])
	next := s.suggest("provisioner", "apply", "--backend="+r.Backend)
	if s.hasOwnFlags() { // which are not repeated, since one may hold a secret
		next = "the same command with apply in place of plan"
	}
	s.println("Next:", next)
}

func (s *session) showHeading(d *client.Description) {
	rows := [][]string{{"Cluster", d.InfraID}, {"Domain", d.Domain}, {"Place", client.OverviewOf(d).Place}}
	if d.Proxy != nil {
		rows = append(rows, []string{"Proxy", "used by the bootstrap machine"})
	}
	s.println(table(rows))
}

func (s *session) showWorkers(d *client.Description) {
	if sets := client.OverviewOf(d).Workers; len(sets) > 0 {
		s.println("\nThe cluster itself makes its workers:")
		s.showTable(append([][]string{{"MACHINE SET", "WORKERS", "DETAIL"}}, sets...))
	}
}

func validateCommand() command {
	var o client.ValidateOptions
	return command{
		name:  "validate",
		usage: "check the assets or an install-config.yaml, offline",
		description: "Reports every problem at once, and prints the cluster that would be built.\n" +
			"With --output json that includes every rule and policy.",
		examples: []string{"provisioner validate --dir mycluster", "provisioner validate --install-config install-config.yaml"},
		flags: append([]cli.Flag{
			fileFlag("install-config", &o.InstallConfig, "check this `FILE` in place of the asset directory"), skipPreflightFlag(&o.SkipPreflight),
		}, timeoutFlags(&o.Timeouts, "bootstrap")...),
		dir: &o.Dir,
		run: calling((*client.Client).Validate, &o, (*session).showValidated),
	}
}

func (s *session) showValidated(r *client.ValidateResult) {
	if r.Description != nil {
		s.showDescription(r.Description)
	}
	switch {
	case s.failure != nil:
		s.println("The check failed, and nothing was changed.\nNext:", nextAfterMending)
	case r.Preview:
		s.println("The install-config is valid. openshift-install will choose the ID's last five\n" +
			"characters, the image, and any instance type that is not given.")
		dir := filepath.Dir(s.cli.String("install-config"))
		s.println("Next:", shellquote.Join("openshift-install", "create", "ignition-configs", "--dir", dir))
	default:
		s.println("The assets are valid.\nNext:", s.suggest("provisioner", "plan"))
	}
}

func (s *session) showDescription(d *client.Description) {
	s.showHeading(d)
	rows := [][]string{{"KIND", "NAME", "DETAIL"}}
	for _, resource := range d.Resources("") {
		detail := resource.Detail
		if resource.Existing {
			detail = strings.TrimSuffix("existing, "+detail, ", ")
		}
		rows = append(rows, []string{resource.Kind, cmp.Or(resource.Name, "-"), detail})
	}
	s.showTable(rows)
	s.showWorkers(d)
	if note := client.OverviewOf(d).Note; note != "" {
		s.println("\n" + note)
	}
	s.println()
}
