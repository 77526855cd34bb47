package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/reclaim"
	"provisioner/internal/sweep"
	"provisioner/stages"
)

func destroyCommand() command {
	return command{
		name:  "destroy",
		usage: "remove the cluster, or only its bootstrap machine",
		description: "Removes all that is provably the cluster's, with what the running cluster\n" +
			"made. Backups, and volumes whose reclaim policy is not known to be Delete,\n" +
			"stay and are named. It needs metadata.json, or --infra-id, and no other state.",
		examples: []string{
			"provisioner destroy --dir mycluster --dry-run",
			"provisioner destroy --dir mycluster",
			"provisioner destroy --dir mycluster --include-data --yes",
			"provisioner destroy --infra-id demo-x7k2p --region us-east-2 --yes",
		},
		flags: slices.Concat([]cli.Flag{
			&cli.BoolFlag{Name: "include-bootstrap", DisableDefaultText: true, Usage: "also remove a bootstrap machine that preserve mode kept"},
			&cli.BoolFlag{Name: "include-data", DisableDefaultText: true, Usage: "also delete the cluster's volumes, snapshots, images and buckets"},
			&cli.BoolFlag{Name: "dry-run", DisableDefaultText: true, Usage: "only list what would go and what would stay, and why"},
			&cli.BoolFlag{Name: "yes", DisableDefaultText: true, Usage: "do not ask"},
			&cli.StringFlag{Name: "infra-id", Usage: "the cluster's `ID`, in place of a directory"},
		}, placeFlags(), backendFlags(), teardownTimeoutFlags()),
		run: destroy, safeWithoutResult: true,
		subcommands: []command{{
			name:        "bootstrap",
			usage:       "remove the bootstrap machine and its parts",
			description: "Removes the machine and what exists for it alone, even in preserve mode.",
			examples:    []string{"provisioner destroy bootstrap --dir mycluster"},
			flags: slices.Concat([]cli.Flag{
				&cli.BoolFlag{Name: "force", DisableDefaultText: true, Usage: "even if bootstrap is not known to be complete"},
			}, backendFlags(), teardownTimeoutFlags()),
			run: destroyBootstrap, safeWithoutResult: true,
		}},
	}
}

func (s *session) teardownRunner(job cloud.Job) (*stages.Runner, error) {
	runner, err := s.newRunner(job)
	if err != nil || s.cli.Bool("dry-run") {
		return runner, err
	}
	return runner, s.keepLog()
}

func destroyBootstrap(ctx context.Context, s *session) (result, error) {
	job, err := s.loadTeardownJob(ctx)
	if err != nil {
		return nil, err
	}
	runner, err := s.teardownRunner(job)
	if err != nil {
		return nil, err
	}
	outcome, err := runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{Force: s.cli.Bool("force")})
	return s.summarize(runner, outcome, err), err
}

func destroy(ctx context.Context, s *session) (result, error) {
	options := stages.DestroyOptions{IncludeBootstrap: s.cli.Bool("include-bootstrap"), DryRun: s.cli.Bool("dry-run")}
	unasked := options.DryRun || s.cli.Bool("yes")
	interactive := isTerminal(s.stdin)

	load := s.loadTeardownJob
	switch {
	case s.cli.IsSet("infra-id") && !unasked && !interactive:
		return nil, configError(errors.New("off a terminal, --infra-id needs --yes; --dry-run shows what would go"))
	case s.cli.IsSet("infra-id"):
		load = s.loadJobByID
	case s.cli.IsSet("region") || s.cli.IsSet("cloud"):
		return nil, configError(errors.New("--region and --cloud go with --infra-id; a directory's metadata.json names its own"))
	}
	job, err := load(ctx)
	if err != nil {
		return nil, err
	}
	runner, err := s.teardownRunner(job)
	if err != nil {
		return nil, err
	}
	asks := interactive && !unasked
	runner.Cloud = s.destroyingCloud(job, asks)
	if job.Description != nil {
		options.CheckAccount = func(ctx context.Context) error { return job.Cloud.CheckAccount(ctx, job.Description) }
	}
	describe := func(account string, resources []backends.Resource, state *backends.State) destroyResult {
		return destroyResult{
			InfraID: job.Identity.InfraID, Account: account, DryRun: options.DryRun, Found: len(resources)+len(state.Kept) > 0,
			Resources: append([]backends.Resource{}, resources...), Kept: append([]backends.Kept{}, state.Kept...),
			Unseen: append([]backends.Unseen{}, state.Unseen...), includeData: s.suggestIncludeData(job.Identity),
		}
	}
	if asks {
		options.Confirm = func(ctx context.Context, account string, state *backends.State) (bool, error) {
			return s.confirm(ctx, describe(account, state.Resources, state), len(state.Machines))
		}
	}
	outcome, err := runner.Destroy(ctx, options)
	if err != nil {
		return s.summarize(runner, outcome, err), err
	}
	return describe(outcome.Account, outcome.Removed, outcome.State), nil
}

func (s *session) destroyingCloud(job cloud.Job, asksUser bool) *runnerCloud {
	c := &runnerCloud{Cloud: job.Cloud, policy: sweep.Policy{IncludeData: s.cli.Bool("include-data")}, askAgain: asksUser, log: s.log}
	if s.cli.IsSet("infra-id") {
		c.policy.NoAnswer = "without a directory, the cluster's API cannot be asked"
		return c
	}
	c.ask = func(ctx context.Context) (map[string]string, error) {
		kubeconfig, err := assets.ReadFile(s.dir, assets.KubeconfigFile)
		if err != nil {
			return nil, err
		}
		return reclaim.Ask(ctx, kubeconfig, job.Identity.InfraID)
	}
	return c
}

func (s *session) suggestIncludeData(id cluster.Identity) string {
	words := []string{"provisioner", "destroy", "--include-data"}
	switch {
	case !s.cli.IsSet("infra-id"):
		return s.suggest(words...)
	case id.Region != "":
		return shellquote.Join(append(words, "--infra-id", id.InfraID, "--region", id.Region)...)
	}
	return shellquote.Join(append(words, "--infra-id", id.InfraID, "--cloud", id.Cloud)...)
}

// loadJobByID moves the session to a folder of the user's state directory,
// where the records of a cluster without an asset directory are kept.
func (s *session) loadJobByID(ctx context.Context) (cloud.Job, error) {
	if _, given := global(s.cli, "dir"); given {
		return cloud.Job{}, configError(errors.New("give either --dir or --infra-id, not both"))
	}
	identity, err := s.place()
	if err != nil {
		return cloud.Job{}, err
	}
	identity.InfraID = s.cli.String("infra-id")
	if err := cluster.ValidateInfraID(identity.InfraID); err != nil {
		return cloud.Job{}, configError(fmt.Errorf("--infra-id: %w", err))
	}
	job, err := s.withCloud(ctx, cloud.Job{Identity: identity})
	if err != nil {
		return job, err
	}
	account, err := job.Cloud.Account(ctx)
	if err != nil {
		return job, configError(fmt.Errorf("check the credentials: %w", err))
	}
	stateHome := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(stateHome) {
		home, err := os.UserHomeDir()
		if err != nil {
			return job, configError(fmt.Errorf("nowhere to record what is deleted: %w; set XDG_STATE_HOME", err))
		}
		stateHome = filepath.Join(home, ".local", "state")
	}
	place := url.QueryEscape(cmp.Or(identity.Region, identity.Cloud) + " " + account)
	s.dir = filepath.Join(stateHome, "provisioner", identity.InfraID, place)
	s.log.Debug("records are kept in " + s.dir)
	return job, nil
}
