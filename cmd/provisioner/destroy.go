package main

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/client"
	"provisioner/internal/model"
	"provisioner/internal/progress"
)

func destroyCommand() command {
	var o client.DestroyOptions
	var yes bool
	return command{
		name:  "destroy",
		usage: "remove the cluster, or only its bootstrap machine",
		description: "Removes all that is provably the cluster's, with what the running cluster\n" +
			"made. Backups, and volumes whose reclaim policy is not known to be Delete,\n" +
			"stay and are named. It needs only metadata.json, or --infra-id.",
		examples: []string{
			"provisioner destroy --dir mycluster --dry-run",
			"provisioner destroy --dir mycluster",
			"provisioner destroy --dir mycluster --include-data --yes",
			"provisioner destroy --infra-id demo-x7k2p --region us-east-2 --yes",
		},
		flags: slices.Concat([]cli.Flag{
			boolFlag("include-bootstrap", &o.IncludeBootstrap, "also remove a bootstrap machine that preserve mode kept"),
			boolFlag("include-data", &o.IncludeData, "also delete the cluster's volumes, snapshots, images and buckets"),
			boolFlag("dry-run", &o.DryRun, "only list what would go and what would stay, and why"),
			boolFlag("without-management-cluster", &o.WithoutManagementCluster, "capi: the one that was building the cluster is gone"),
			boolFlag("yes", &yes, "do not ask"),
		}, timeoutFlags(&o.Timeouts, "controller", "collect", "destroy")),
		backend: &o.Backend, safeWithoutResult: true, subcommands: []command{destroyBootstrapCommand()},
		prepare: func(s *session) error {
			switch {
			case o.DryRun || yes:
			case isTerminal(s.stdin):
				o.Confirm = s.confirm
			case o.InfraID != "":
				return model.Refuse("off a terminal, --infra-id needs --yes; --dry-run shows what would go")
			}
			return nil
		},
		target: &o.Target, run: calling((*client.Client).Destroy, &o, (*session).showDestroyed),
	}
}

func destroyBootstrapCommand() command {
	var o client.DestroyBootstrapOptions
	return command{
		name:        "bootstrap",
		usage:       "remove the bootstrap machine and its parts",
		description: "Removes the machine and what exists for it alone, even in preserve mode.",
		examples:    []string{"provisioner destroy bootstrap --dir mycluster"},
		flags: append([]cli.Flag{boolFlag("force", &o.Force, "even if bootstrap is not known to be complete")},
			timeoutFlags(&o.Timeouts, "controller", "collect", "destroy")...),
		backend: &o.Backend, safeWithoutResult: true,
		dir: &o.Dir, run: calling((*client.Client).DestroyBootstrap, &o, (*session).showCluster),
	}
}

func (s *session) showDestroyed(r *client.DestroyResult) {
	switch {
	case s.failure != nil:
		s.showCluster(r.Cluster)
		return
	case !r.Found:
		s.printf("Nothing of cluster %s was found in %s.\n", r.InfraID, r.Account)
	case len(r.Resources) == 0:
		s.printf("Of cluster %s, only data was found. Nothing was deleted.\n", r.InfraID)
	case r.DryRun:
		s.showResources(r)
	default:
		s.printf("Cluster %s is destroyed.\nA fresh listing shows none of its %s.\n", r.InfraID, countResources(r.Resources))
	}
	s.showRest(r)
	if r.DryRun && len(r.Resources) > 0 {
		s.printf("\nCluster %s has %s. Nothing was changed.\nNext: the same command without --dry-run\n",
			r.InfraID, countResources(r.Resources))
	}
}

func (s *session) showResources(r *client.DestroyResult) {
	rows := [][]string{{"ACTION", "KIND", "NAME", "ID", "EVIDENCE"}}
	for _, resource := range r.Resources {
		action, evidence := "delete", resource.Evidence
		switch {
		case resource.Blocked != "":
			action, evidence = "blocked", evidence+" ("+resource.Blocked+")"
		case resource.Shared:
			action = "untag"
		}
		rows = append(rows, []string{action, resource.Kind, cmp.Or(resource.Name, "-"), resource.ID, evidence})
	}
	s.showTable(rows)
}

// showRest names what a destroy takes from others, keeps, or cannot see.
func (s *session) showRest(r *client.DestroyResult) {
	records := lo.Filter(r.Resources, func(resource backends.Resource, _ int) bool { return resource.Value != "" })
	if len(records) > 0 {
		s.println("\nRecords that others put in the cluster's zone go with it:")
	}
	for _, record := range records {
		s.printf("  %s %s\n", record.Name, record.Value)
	}
	if len(r.Kept) > 0 {
		s.println("\nThis data stays, and may cost money:")
	}
	for _, kept := range r.Kept {
		title := "keep " + kept.Kind + " " + kept.ID
		if kept.Name != "" && kept.Name != kept.ID {
			title += " (" + kept.Name + ")"
		}
		s.printf("  %s, %s\n    Why: %s\n", title, cmp.Or(kept.Size, "size unknown"), kept.Reason)
		if kept.Command != "" {
			s.printf("    To remove it: %s\n", kept.Command)
		}
	}
	includeData := s.suggest("provisioner", "destroy", "--include-data")
	switch always := lo.CountBy(r.Kept, func(k backends.Kept) bool { return k.Always }); {
	case always == len(r.Kept):
	case always == 0:
		s.printf("To remove all of it:\n  %s\n", includeData)
	default:
		s.printf("To remove all but the %s that provisioner never removes:\n  %s\n", count(always, "item"), includeData)
	}
	if len(r.Unseen) > 0 {
		s.println("\nThese could not be seen, so more may be left:")
	}
	for _, unseen := range r.Unseen {
		s.printf("  %s: %s\n", unseen.Kind, unseen.Reason)
	}
}

// confirm shows both lists and asks, on the terminal that the answer comes from.
func (s *session) confirm(ctx context.Context, r *client.DestroyResult) (bool, error) {
	defer s.text.Reset()
	s.showResources(r)
	s.showRest(r)
	s.printf("\nDestroy cluster %s in %s, with %s and %s in all?\nThis cannot be undone. Type yes to go on: ",
		r.InfraID, r.Account, count(len(r.Cluster.Machines), "machine"), countResources(r.Resources))
	question := []byte(progress.Printable(s.text.String()))
	// A shell opens the terminal of stdin for writing too, unless it was redirected.
	if _, err := s.stdin.(*os.File).Write(question); err != nil {
		if err := os.WriteFile("/dev/tty", question, 0); err != nil {
			return false, model.Refuse("cannot ask on the terminal: %w; pass --yes to go on unasked", err)
		}
	}
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(s.stdin).ReadString('\n')
		answers <- answer
	}()
	select {
	case answer := <-answers:
		return strings.EqualFold(strings.TrimSpace(answer), "yes"), nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
