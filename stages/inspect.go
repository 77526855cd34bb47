package stages

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"provisioner/backends"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
)

// inspection is what the cloud said when a run began.
type inspection struct {
	account string
	// journalHadAccount means that the directory has seen the cluster in it.
	journalHadAccount bool
	cloudMarks        []Mark
	// record and machines are nil for a Cloud that is not live.
	record   *model.StoredRecord
	machines []backends.Machine
}

// exists reports whether the cloud shows the cluster without a whole listing.
func (i inspection) exists() bool { return i.record != nil || len(i.cloudMarks)+len(i.machines) > 0 }

// Inspect says where the cluster stands. The result's Journal is the directory's
// as the cloud corrects it, and its State a listing of the cloud. Inspect changes
// nothing, and can run beside any command.
func (runner *Runner) Inspect(ctx context.Context) (*Result, error) {
	return runner.inspecting(ctx, func(r *run) error {
		// openshift-install leaves no marks, and removes its bootstrap machine only at the end.
		if r.record == nil && !r.journal.Provisioned() && r.signOfLife() != "" {
			r.journal.add(MarkProvisioned)
			if r.journal.BootstrapDestroyed = !r.state.Has(backends.RoleBootstrap); r.journal.BootstrapDestroyed {
				r.journal.add(MarkBootstrapComplete)
			}
		}
		return nil
	})
}

func (runner *Runner) inspecting(ctx context.Context, then func(*run) error) (*Result, error) {
	return runner.reading("inspect", func(r *run) error {
		if r.journal.InfraID != r.InfraID {
			r.journal = r.newJournal()
		}
		if err := r.inspect(ctx); err != nil {
			return err
		}
		if err := r.list(ctx); err != nil {
			return err
		}
		return then(r)
	})
}

// reading is locked for work that changes nothing. It has a result only once the
// cloud is listed.
func (runner *Runner) reading(command string, work func(*run) error) (*Result, error) {
	r, err := runner.newRun(command)
	if err != nil {
		return nil, err
	}
	r.readOnly = true
	if err = work(r); r.state == nil {
		return nil, err
	}
	return r.result(), err
}

func (r *run) list(ctx context.Context) error {
	state, err := r.Cloud.Inventory(ctx)
	if err != nil {
		return err
	}
	return r.storeState(state)
}

// inspect is where every command starts. It checks the account, takes the claim
// if there is a record to hold it, and corrects the journal by the cloud.
func (r *run) inspect(ctx context.Context) (err error) {
	if r.account, err = r.Cloud.Account(ctx); err != nil {
		return model.AsConfigError(fmt.Errorf("check the credentials: %w", err))
	}
	if recorded := r.journal.Account; recorded != "" && recorded != r.account {
		return model.Refuse("cluster %s was made in %s, but these credentials act in %s; nothing was changed. Use credentials for the first",
			r.InfraID, recorded, r.account)
	}
	r.journalHadAccount = r.journal.Account != ""
	if err := r.readRecord(ctx); err != nil {
		return model.AsConfigError(err)
	}
	if r.cloudMarks, r.machines, err = r.marksAndMachines(ctx); err != nil {
		return model.AsConfigError(err)
	}
	if r.live != nil && r.exists() {
		if err := r.correctJournal(); err != nil {
			return err
		}
	}
	r.journal.add(r.cloudMarks...)
	return nil
}

func (r *run) marksAndMachines(ctx context.Context) (marks []Mark, machines []backends.Machine, err error) {
	steps := []parallel.Step{parallel.Into(&marks, r.Cloud.Marks)}
	if r.live != nil {
		steps = append(steps, parallel.Into(&machines, r.live.Machines))
	}
	if err := parallel.Run(ctx, steps...); err != nil {
		return nil, nil, fmt.Errorf("look for the cluster: %w", err)
	}
	return marks, machines, nil
}

// correctJournal makes the journal that of the cluster which the cloud holds.
func (r *run) correctJournal() error {
	readable := r.record != nil && !r.record.Unreadable
	otherBuild := readable && r.journal.Account != "" && r.journal.Build != r.record.Build
	if otherBuild && !r.journal.Destroyed {
		r.Log.Warn(fmt.Sprintf("cluster %s was destroyed and built again from elsewhere, so this directory's records no longer count", r.InfraID))
	}
	if otherBuild || r.journal.Destroyed {
		if err := r.startAfresh(); err != nil {
			return err
		}
	}
	j := r.journal
	j.Gone = false
	// The journal may speak of an earlier build, whose machine was no longer needed.
	if j.Has(MarkBootstrapComplete) && !slices.Contains(r.cloudMarks, MarkBootstrapComplete) {
		j.Marks = lo.Without(j.Marks, MarkBootstrapComplete)
		j.add(MarkProvisioned)
	}
	if (&backends.State{Machines: r.machines}).Has(backends.RoleBootstrap) {
		j.BootstrapDestroyed = false
	}
	if readable {
		// A record that is younger than its cluster may have only a later run's word.
		if j.Backend == "" || r.record.Build != "" {
			j.Backend = cmp.Or(r.record.Backend, j.Backend)
		}
		j.Account, j.Build = r.account, r.record.Build
		j.Destroying = j.Destroying || r.record.Destroying
	}
	return nil
}

// reconcile dates a state that was just collected or listed, and corrects the journal by it.
func (r *run) reconcile(state *backends.State) {
	state.CollectedAt = time.Now().UTC()
	for _, d := range state.Duplicates() {
		if text := fmt.Sprintf("%s %s exists %d times: %s", d.Kind, d.Name, len(d.IDs), strings.Join(d.IDs, ", ")); !r.duplicates[text] {
			r.duplicates[text] = true
			r.Log.Warn(text)
		}
	}
	if r.live == nil {
		return
	}
	if name := model.RecordName(r.InfraID); r.record != nil {
		state.Resources = append(state.Resources, backends.Resource{Kind: model.KindRecord, ID: name, Name: name, Evidence: "provisioner's own; it goes last"})
	}
	j := r.journal
	hasBootstrap := slices.ContainsFunc(state.Resources, func(resource backends.Resource) bool { return resource.Bootstrap })
	if hasBootstrap || len(state.Unseen) == 0 {
		j.BootstrapDestroyed = j.Provisioned() && !hasBootstrap
	}
	empty := len(state.Resources) == 0
	switch built := j.Account != "" && (j.Build != "" || j.Provisioned()); {
	case j.Destroyed:
	case built && empty && len(state.Unseen) == 0:
		j.Gone = r.claim == nil
	case built && (empty || j.Gone || j.Provisioned()) && !r.exists():
		// A destroy from elsewhere has left something, or may have where we cannot see.
		j.Gone, j.Destroying = false, true
	case r.readOnly && j.Account == "" && !empty:
		j.Account = r.account
	}
}

// backend names the cluster's backend, or else the one asked for, if any.
func (r *run) backend() string { return cmp.Or(r.journal.Backend, r.Backend) }

func (r *run) checkBackend() error {
	if j := r.journal; r.Backend != "" && j.Backend != "" && r.Backend != j.Backend && !j.Destroyed {
		return model.Refuse("cluster %s was begun with the %s backend, so --backend=%s is refused; nothing was changed. Leave out the flag",
			r.InfraID, j.Backend, r.Backend)
	}
	return nil
}

// signOfLife says why a cluster that is not marked as built may have run.
func (r *run) signOfLife() string {
	if r.live == nil || r.state == nil || !r.state.Has(backends.RoleControlPlane) {
		return ""
	}
	made, hasMade := lo.Find(r.state.Resources, func(resource backends.Resource) bool { return resource.ByCluster })
	switch {
	case r.state.Has(backends.RoleWorker):
		return "it has workers"
	case hasMade:
		return "it has made " + made.Kind + " " + cmp.Or(made.Name, made.ID)
	case r.journal.Backend == "" && !r.state.Has(backends.RoleBootstrap):
		return "it has a control plane and no bootstrap machine"
	}
	return ""
}
