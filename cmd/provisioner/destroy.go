package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/stages"
)

func destroyCommand() command {
	return command{
		name:  "destroy",
		usage: "remove the cluster, or only its bootstrap machine",
		description: "Removes all that is provably the cluster's, with what the running cluster\n" +
			"made. It needs metadata.json, or --infra-id, and no other state.",
		examples: []string{
			"provisioner destroy --dir mycluster --dry-run",
			"provisioner destroy --dir mycluster",
			"provisioner destroy --infra-id demo-x7k2p --region us-east-2 --yes",
		},
		flags: slices.Concat([]cli.Flag{
			&cli.BoolFlag{Name: "include-bootstrap", DisableDefaultText: true, Usage: "also remove a bootstrap machine that preserve mode kept"},
			&cli.BoolFlag{Name: "dry-run", DisableDefaultText: true, Usage: "only list what would go, and why it counts as the cluster's"},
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
	interactive := isTerminal(s.stdin) && isTerminal(s.stderr)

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
	if interactive && !unasked {
		options.Confirm = func(ctx context.Context, account string, state *backends.State) (bool, error) {
			return s.confirm(ctx, fmt.Sprintf("Destroy cluster %s in %s, with %s and %s in all?", job.Identity.InfraID,
				account, count(len(state.Machines), "machine"), count(len(state.Resources), "resource")))
		}
	}
	outcome, err := runner.Destroy(ctx, options)
	if err != nil {
		return s.summarize(runner, outcome, err), err
	}
	return destroyResult{
		InfraID: job.Identity.InfraID, DryRun: options.DryRun, Resources: append([]backends.Resource{}, outcome.Removed...),
	}, nil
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

func (s *session) confirm(ctx context.Context, question string) (bool, error) {
	fmt.Fprint(s.stderr, question, "\nThis cannot be undone. Type yes to go on: ")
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

type destroyResult struct {
	InfraID   string              `json:"infraID"`
	DryRun    bool                `json:"dryRun"`
	Resources []backends.Resource `json:"resources"`
}

func (r destroyResult) writeText(w io.Writer) {
	switch {
	case len(r.Resources) == 0:
		fmt.Fprintf(w, "Nothing of cluster %s was found.\n", r.InfraID)
	case r.DryRun:
		rows := [][]string{{"ACTION", "KIND", "NAME", "ID", "EVIDENCE"}}
		for _, resource := range r.Resources {
			action := "delete"
			if resource.Shared {
				action = "untag"
			}
			rows = append(rows, []string{action, resource.Kind, cmp.Or(resource.Name, "-"), resource.ID, resource.Evidence})
		}
		writeTable(w, rows)
		fmt.Fprintf(w, "\nCluster %s has %s. Nothing was changed.\nNext: the same command without --dry-run\n",
			r.InfraID, count(len(r.Resources), "resource"))
	default:
		fmt.Fprintf(w, "Cluster %s is destroyed.\nIt had %s, and a fresh listing shows none.\n",
			r.InfraID, count(len(r.Resources), "resource"))
	}
}
