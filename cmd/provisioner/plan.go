package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"provisioner/client"
)

func planCommand() command {
	var o client.PlanOptions
	return command{
		name:        "plan",
		usage:       "check against the cloud, and list what apply would make",
		description: "Runs apply's preflight checks. Changes nothing, in the cloud or on disk.",
		examples:    []string{"provisioner plan --dir mycluster", "provisioner plan --dir mycluster --output json"},
		flags:       append(timeoutFlags(&o.Timeouts, "preflight", "controller", "bootstrap"), skipPreflightFlag(&o.SkipPreflight)),
		backend:     &o.Backend, safeWithoutResult: true,
		run: func(ctx context.Context, s *session) (*result, error) {
			o.Dir = s.dir
			r, err := s.client.Plan(ctx, o)
			if err != nil {
				return show(r, func(w io.Writer, _ *client.PlanResult) {
					fmt.Fprintln(w, "The checks did not pass, and nothing was changed.\nNext:", nextAfterMending)
				}), err
			}
			return show(r, s.writePlan), nil
		},
	}
}

// applyAfterPlan does not repeat flags, since one may hold a secret.
func (s *session) applyAfterPlan(backend string) string {
	if s.hasOwnFlags() {
		return "the same command with apply in place of plan"
	}
	return s.suggest("provisioner", "apply", "--backend="+backend)
}

func (s *session) writePlan(w io.Writer, r *client.PlanResult) {
	if r.Provisioned {
		fmt.Fprintf(w, "Cluster %s is built in %s, and apply would create nothing.\nNext: %s\n", r.InfraID, r.Account, s.suggest("provisioner", "status"))
		return
	}
	writeCluster(w, r.Description)
	fmt.Fprintln(w)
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
	writeTable(w, rows)
	fmt.Fprintf(w, "* %s removed once bootstrap is complete\n", count(temporary, "resource"))
	writeWorkers(w, r.Description)
	fmt.Fprintf(w, "\n%s passed in %s. Nothing was changed.\n", count(len(r.Preflight.Ran), "check"), r.Account)
	fmt.Fprintf(w, "%d to create, %d to keep from an earlier run, %d of yours to use.\n", total[client.Create], total[client.Keep], total[client.Use])
	fmt.Fprintln(w, "Next:", s.applyAfterPlan(r.Backend))
}
