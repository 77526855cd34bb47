package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/preflight"
	"provisioner/internal/sweep"
	"provisioner/stages"
)

func planCommand() command {
	return command{
		name:        "plan",
		usage:       "check against the cloud, and list what apply would make",
		description: "Runs apply's preflight checks. Changes nothing, in the cloud or on disk.",
		examples:    []string{"provisioner plan --dir mycluster", "provisioner plan --dir mycluster --output json"},
		flags:       append(slices.Concat(backendFlags(), preflightFlags()), bootstrapTimeoutFlag()),
		run:         plan, safeWithoutResult: true,
	}
}

// planAction is what apply would do about a resource.
type planAction string

const (
	planCreate planAction = "create"
	// planKeep is for what an earlier run made.
	planKeep planAction = "keep"
	// planUse is for what the user brings.
	planUse planAction = "use"
)

type plannedResource struct {
	Action planAction `json:"action"`
	cluster.Resource
}

type planResult struct {
	InfraID string `json:"infraID"`
	Backend string `json:"backend"`
	Account string `json:"account"`
	// Provisioned means that apply would build nothing, and Resources is empty.
	Provisioned bool              `json:"provisioned"`
	Resources   []plannedResource `json:"resources"`
	Preflight   *preflight.Report `json:"preflight,omitempty"`

	description *cluster.Description
	passed      bool
	next        string
}

func plan(ctx context.Context, s *session) (result, error) {
	job, err := s.loadJob(ctx)
	if err != nil {
		return nil, err
	}
	outcome := &planResult{InfraID: job.Identity.InfraID, Resources: []plannedResource{}, description: job.Description}
	if err := outcome.survey(ctx, s, job); err != nil {
		return nil, configError(err)
	}
	if outcome.Provisioned {
		outcome.next = s.suggest("provisioner", "status")
		return outcome, nil
	}
	outcome.next = s.applyAfterPlan(outcome.Backend)
	if outcome.Preflight, err = s.checkJob(ctx, job); err != nil {
		return outcome, err
	}
	// For other set-ups the backend's check is to fetch its programs, which is a change.
	if s.cli.String("management-kubeconfig") != "" {
		if err := checkBackend(ctx, s, outcome.Backend, job); err != nil {
			return outcome, configError(err)
		}
	}
	listing, err := job.Cloud.Observe(ctx)
	if err != nil {
		s.log.Warn("what an earlier run made could not be listed, so all is shown as new: " + err.Error())
	}
	inventory := sweep.Policy{IncludeData: true}.State(listing)
	outcome.Resources, outcome.passed = planResources(job.Description.Resources(), inventory.Resources), true
	return outcome, ctx.Err()
}

// applyAfterPlan does not repeat flags, since one may hold a secret.
func (s *session) applyAfterPlan(backend string) string {
	if s.hasOwnFlags() {
		return "the same command with apply in place of plan"
	}
	return s.suggest("provisioner", "apply", "--backend="+backend)
}

// survey finds how far the cluster has come, and refuses what apply would.
func (r *planResult) survey(ctx context.Context, s *session, job cloud.Job) (err error) {
	if r.Backend, err = s.effectiveBackend(); err != nil {
		return err
	}
	journal, err := stages.ReadJournal(s.dir)
	if err != nil {
		return err
	}
	if r.Account, err = job.Cloud.Account(ctx); err != nil {
		return fmt.Errorf("check the credentials: %w", err)
	}
	marks, err := job.Cloud.Marks(ctx)
	if err != nil {
		return fmt.Errorf("read the cluster's tags: %w", err)
	}
	built := func(has func(stages.Mark) bool) bool {
		return has(stages.MarkProvisioned) || has(stages.MarkBootstrapComplete)
	}
	r.Provisioned = built(func(mark stages.Mark) bool { return slices.Contains(marks, mark) })
	switch {
	case journal == nil || journal.Destroyed:
	case journal.Account != "" && journal.Account != r.Account:
		return fmt.Errorf("cluster %s was made in %s, but these credentials act in %s; use those of the first", r.InfraID, journal.Account, r.Account)
	case journal.Destroying:
		return fmt.Errorf("a destroy of cluster %s was begun; finish it with `%s` first", r.InfraID, s.suggest("provisioner", "destroy"))
	case journal.Backend != "" && journal.Backend != r.Backend:
		return fmt.Errorf("cluster %s was begun with the %s backend, and cannot go on with %s; leave out --backend", r.InfraID, journal.Backend, r.Backend)
	default:
		r.Provisioned = r.Provisioned || built(journal.Has)
	}
	return nil
}

func checkBackend(ctx context.Context, s *session, name string, job cloud.Job) error {
	backend, err := s.openBackend(name, job)
	if err != nil {
		return err
	}
	if checker, ok := backend.(backends.Preflighter); ok {
		err = checker.Preflight(ctx)
	}
	return errors.Join(err, backend.Close())
}

// planResources pairs what is needed with what exists. Something whose name the
// backend chooses is paired with anything of its kind.
func planResources(needed []cluster.Resource, existing []backends.Resource) []plannedResource {
	existing = slices.Clone(existing)
	planned := make([]plannedResource, len(needed))
	for i, resource := range needed {
		found := slices.IndexFunc(existing, func(e backends.Resource) bool {
			return !e.Shared && e.Kind == resource.Kind && (resource.Name == "" || strings.TrimSuffix(e.Name, ".") == resource.Name)
		})
		switch {
		case resource.Existing:
			planned[i] = plannedResource{planUse, resource}
		case found >= 0:
			planned[i] = plannedResource{planKeep, resource}
			existing = slices.Delete(existing, found, found+1)
		default:
			planned[i] = plannedResource{planCreate, resource}
		}
	}
	return planned
}

func (r *planResult) writeText(w io.Writer) {
	if r.Provisioned {
		fmt.Fprintf(w, "Cluster %s is built in %s, and apply would create nothing.\nNext: %s\n", r.InfraID, r.Account, r.next)
		return
	}
	if !r.passed {
		fmt.Fprintln(w, "The checks did not pass, and nothing was changed.\nNext:", nextAfterMending)
		return
	}
	writeCluster(w, r.description)
	fmt.Fprintln(w)
	rows := [][]string{{"ACTION", "KIND", "NAME", "DETAIL"}}
	total, temporary := map[planAction]int{}, 0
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
	writeWorkers(w, r.description)
	fmt.Fprintf(w, "\n%s passed in %s. Nothing was changed.\n", count(len(r.Preflight.Ran), "check"), r.Account)
	fmt.Fprintf(w, "%d to create, %d to keep from an earlier run, %d of yours to use.\n", total[planCreate], total[planKeep], total[planUse])
	fmt.Fprintln(w, "Next:", r.next)
}
