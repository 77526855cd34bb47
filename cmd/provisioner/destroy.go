package main

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/client"
	"provisioner/internal/model"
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
		}, targetFlags(), timeoutFlags(&o.Timeouts, "controller", "collect", "destroy")),
		backend: &o.Backend, safeWithoutResult: true, subcommands: []command{destroyBootstrapCommand()},
		run: func(ctx context.Context, s *session) (*result, error) {
			switch o.Target = s.target; {
			case o.DryRun || yes:
			case isTerminal(s.stdin):
				o.Confirm = s.confirm
			case o.InfraID != "":
				return nil, model.Refuse("off a terminal, --infra-id needs --yes; --dry-run shows what would go")
			}
			r, err := s.client.Destroy(ctx, o)
			if r != nil && err != nil {
				return s.summarize(r.Cluster, err), err
			}
			return show(r, s.writeDestroyed), err
		},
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
		run: func(ctx context.Context, s *session) (*result, error) {
			o.Dir = s.dir
			cluster, err := s.client.DestroyBootstrap(ctx, o)
			return s.summarize(cluster, err), err
		},
	}
}
