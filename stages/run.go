package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"provisioner/backends"
	"provisioner/internal/panics"
	"provisioner/internal/progress"
	"provisioner/internal/workdir"
	"provisioner/stages/internal/custody"
)

// run is one command's hold on a directory.
type run struct {
	Runner
	command string
	number  int
	journal *Journal
	// account and cloudMarks are what the cloud said when the run began.
	account    string
	cloudMarks []Mark
	state      *backends.State
	removed    []backends.Resource
}

// locked calls work with the directory locked and its journal read.
func (runner *Runner) locked(command string, work func(*run) error) (*Result, error) {
	release, err := workdir.Lock(runner.Dir, command)
	if err != nil {
		return nil, err
	}
	defer release()

	r, err := runner.newRun(command)
	if err != nil {
		return nil, err
	}
	err = panics.Catch(func() error { return work(r) })
	return &Result{Journal: *r.journal, Account: r.account, State: r.state, Removed: r.removed}, err
}

func (runner *Runner) newRun(command string) (*run, error) {
	journal, err := ReadJournal(runner.Dir)
	if err != nil {
		return nil, &backends.ConfigError{Err: err}
	}
	r := &run{Runner: *runner, command: command, number: 1, journal: journal}
	r.Log = cmp.Or(r.Log, slog.New(slog.DiscardHandler))
	if journal == nil {
		r.journal = r.newJournal()
	} else if n := len(journal.Timeline); n > 0 {
		r.number = journal.Timeline[n-1].Run + 1
	}
	return r, nil
}

func (r *run) newJournal() *Journal { return &Journal{Version: JournalVersion, InfraID: r.InfraID} }

// startAfresh archives the records of a cluster that no longer exists.
func (r *run) startAfresh() error {
	if err := workdir.ArchiveRecords(r.Dir, time.Now().UTC().Format(fileTimeLayout)); err != nil {
		return err
	}
	r.journal, r.number = r.newJournal(), 1
	return nil
}

// claim makes sure that the journal is this cluster's and this backend's.
func (r *run) claim() error {
	j := r.journal
	if j.InfraID != r.InfraID {
		if j.Account != "" && !j.Destroyed {
			return refuse("%s holds the records of cluster %s, which was never destroyed, but its metadata.json names %s. "+
				"Run `provisioner destroy --infra-id %[2]s` with its --region or --cloud if that cluster should go, then move %[4]s aside",
				r.Dir, j.InfraID, r.InfraID, workdir.Path(r.Dir))
		}
		return r.startAfresh()
	}
	if r.Backend != "" && j.Backend != "" && r.Backend != j.Backend && !j.Destroyed {
		return refuse("%s is in use by the %s backend, so --backend=%s is refused; nothing was changed. Leave out the flag",
			r.Dir, j.Backend, r.Backend)
	}
	return nil
}

// survey checks the account and learns the marks that the cloud holds.
func (r *run) survey(ctx context.Context) (err error) {
	if r.account, err = r.Cloud.Account(ctx); err != nil {
		return &backends.ConfigError{Err: fmt.Errorf("check the credentials: %w", err)}
	}
	if recorded := r.journal.Account; recorded != "" && recorded != r.account {
		return refuse("cluster %s was made in %s, but these credentials act in %s; nothing was changed. Use credentials for the first",
			r.InfraID, recorded, r.account)
	}
	if r.cloudMarks, err = r.Cloud.Marks(ctx); err != nil {
		return fmt.Errorf("read the cluster's tags: %w", err)
	}
	for _, mark := range r.cloudMarks {
		r.journal.add(mark)
	}
	return nil
}

func (r *run) save() error { return workdir.WriteJSON(workdir.Path(r.Dir, workdir.Journal), r.journal) }

// stage records the intent, does the work, and records how it ended.
func (r *run) stage(ctx context.Context, stage Stage, work func() error) error {
	if err := ctx.Err(); err != nil {
		return &Error{Stage: stage, Err: err}
	}
	index := r.begin(stage, Started)
	err := r.save()
	// A collection is tried even where the journal cannot be written.
	if err == nil || stage == StageCollect {
		err = panics.Catch(work)
	}
	r.end(ctx, index, err)
	if err = cmp.Or(err, r.save()); err != nil {
		return &Error{Stage: stage, Err: err}
	}
	return nil
}

func (r *run) skip(stage Stage) error {
	index := r.begin(stage, Skipped)
	r.journal.Timeline[index].End = r.journal.Timeline[index].Start
	return r.save()
}

func (r *run) begin(stage Stage, outcome Outcome) int {
	entry := Entry{Run: r.number, Command: r.command, Stage: stage, Start: time.Now().UTC(), Outcome: outcome}
	r.journal.Timeline = append(r.journal.Timeline, entry)
	progress.Stage(r.Log, string(stage), string(outcome), 0)
	return len(r.journal.Timeline) - 1
}

func (r *run) end(ctx context.Context, index int, err error) {
	entry := &r.journal.Timeline[index]
	entry.End = time.Now().UTC()
	switch {
	case err == nil:
		entry.Outcome = Succeeded
	case ctx.Err() != nil:
		entry.Outcome = Interrupted
	default:
		entry.Outcome, entry.Error = Failed, err.Error()
		if r.Redact != nil {
			entry.Error = r.Redact(entry.Error)
		}
	}
	progress.Stage(r.Log, string(entry.Stage), string(entry.Outcome), entry.End.Sub(entry.Start))
}

// terms hands the named backend, or none, and the cloud into custody.
func (r *run) terms(backend string) custody.Terms {
	terms := custody.Terms{
		Cloud:          r.Cloud,
		Store:          r.storeState,
		Retain:         r.retainState,
		CollectTimeout: cmp.Or(r.CollectTimeout, DefaultCollectTimeout),
		Observe:        r.observeCollection,
	}
	if keeper, ok := r.Cloud.(DataKeeper); ok {
		terms.Remains = keeper.Remains
	}
	if backend != "" && r.OpenBackend != nil {
		terms.Open = func() (backends.Backend, error) {
			return r.OpenBackend(backend, workdir.Path(r.Dir, workdir.Backend))
		}
	}
	return terms
}

// observeCollection takes no context, because a signal does not end a collection.
func (r *run) observeCollection(collect func() error) error {
	return r.stage(context.Background(), StageCollect, func() error {
		if err := collect(); err != nil {
			return fmt.Errorf("%w; nothing more is deleted until the state is saved", err)
		}
		return nil
	})
}

var errDeadline = errors.New("not finished")

// within runs work under a deadline, if there is one, and names it and its flag if it passes.
func within(ctx context.Context, limit time.Duration, flag string, work func(context.Context) error) error {
	if limit <= 0 {
		return work(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := work(limited)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w after %s (%s): %w", errDeadline, limit, flag, err)
	}
	return err
}
