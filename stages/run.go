package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"provisioner/backends"
	"provisioner/internal/claim"
	"provisioner/internal/model"
	"provisioner/internal/panics"
	"provisioner/internal/progress"
	"provisioner/internal/workdir"
	"provisioner/stages/internal/collection"
)

// run is one command's work on a directory.
type run struct {
	Runner
	command string
	number  int
	journal *Journal
	// directory tells Dir from its copies. Only a run that holds its lock has one.
	directory string
	// readOnly runs change neither the cloud nor the directory.
	readOnly bool
	// stop ends the work, once a lock is lost.
	stop context.CancelCauseFunc

	// live is nil for a Cloud that holds no record.
	live liveCloud
	inspection
	// claim is nil until it is taken, and once the record is deleted.
	claim *claim.Claim

	state      *backends.State
	removed    []backends.Resource
	duplicates map[string]bool
}

// locked calls work with the directory locked and its journal read. The work's
// context ends if any lock that it takes is lost.
func (runner *Runner) locked(ctx context.Context, command string, work func(context.Context, *run) error) (*Result, error) {
	release, err := workdir.Lock(runner.Dir, command)
	if err != nil {
		return nil, err
	}
	defer release()

	r, err := runner.newRun(command)
	if err != nil {
		return nil, err
	}
	if r.directory, err = workdir.Identity(r.Dir); err != nil {
		return nil, err
	}
	ctx, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	err = panics.Catch(func() error { return work(ctx, r) })
	return r.result(), cmp.Or(err, lostLock(ctx), r.releaseClaim(ctx))
}

func (r *run) result() *Result {
	result := &Result{Journal: *r.journal, Account: r.account, State: r.state, Removed: r.removed}
	if r.readOnly && r.record != nil && !r.record.Unreadable {
		result.Holder, result.Place = claim.Holder(r.record), r.record.Place
	}
	return result
}

func (runner *Runner) newRun(command string) (*run, error) {
	journal, err := ReadJournal(runner.Dir)
	if err != nil {
		return nil, model.AsConfigError(err)
	}
	r := &run{Runner: *runner, command: command, number: 1, journal: journal, duplicates: map[string]bool{}}
	r.Log = cmp.Or(r.Log, slog.New(slog.DiscardHandler))
	r.live, _ = r.Cloud.(liveCloud)
	if journal == nil {
		r.journal = r.newJournal()
	} else if n := len(journal.Timeline); n > 0 {
		r.number = journal.Timeline[n-1].Run + 1
	}
	return r, nil
}

func (r *run) newJournal() *Journal { return &Journal{Version: JournalVersion, InfraID: r.InfraID} }

// startAfresh archives the records of a cluster that no longer exists. The stage
// under way, if any, moves to the new journal.
func (r *run) startAfresh() error {
	if !r.readOnly {
		if err := workdir.ArchiveRecords(r.Dir, time.Now().UTC().Format(fileTimeLayout)); err != nil {
			return err
		}
	}
	fresh := r.newJournal()
	for _, entry := range r.journal.Timeline {
		if entry.Run == r.number {
			entry.Run = 1
			fresh.Timeline = append(fresh.Timeline, entry)
		}
	}
	r.journal, r.number = fresh, 1
	return nil
}

// checkJournal makes sure that the journal is this cluster's.
func (r *run) checkJournal() error {
	j := r.journal
	if j.InfraID == r.InfraID {
		return nil
	}
	if j.Account != "" && j.Phase() != PhaseDestroyed {
		return model.Refuse("%s holds the records of cluster %s, which was never destroyed, but its metadata.json names %s. "+
			"Run `provisioner destroy --infra-id %[2]s` with its --region or --cloud if that cluster should go, then move %[4]s aside",
			r.Dir, j.InfraID, r.InfraID, workdir.Path(r.Dir))
	}
	return r.startAfresh()
}

func (r *run) save() error { return workdir.WriteJSON(workdir.Path(r.Dir, workdir.Journal), r.journal) }

// stage records the intent, does the work, and records how it ended.
func (r *run) stage(ctx context.Context, stage Stage, work func() error) error {
	if err := ctx.Err(); err != nil {
		return &Error{Stage: stage, Err: cmp.Or(lostLock(ctx), err)}
	}
	r.begin(stage, Started)
	err := r.save()
	// A collection is tried even where the journal cannot be written.
	if err == nil || stage == StageCollect {
		err = panics.Catch(work)
	}
	if err != nil {
		err = cmp.Or(lostLock(ctx), err)
	}
	r.end(ctx, err)
	if err = cmp.Or(err, r.save()); err != nil {
		return &Error{Stage: stage, Err: err}
	}
	return nil
}

func (r *run) skip(stage Stage) error {
	entry := r.begin(stage, Skipped)
	entry.End = entry.Start
	return r.save()
}

func (r *run) begin(stage Stage, outcome Outcome) *Entry {
	entry := Entry{Run: r.number, Command: r.command, Stage: stage, Start: time.Now().UTC(), Outcome: outcome}
	r.journal.Timeline = append(r.journal.Timeline, entry)
	progress.Stage(r.Log, string(stage), string(outcome), 0)
	return &r.journal.Timeline[len(r.journal.Timeline)-1]
}

// end closes the last entry, as no stage lies within another.
func (r *run) end(ctx context.Context, err error) {
	entry := &r.journal.Timeline[len(r.journal.Timeline)-1]
	entry.End = time.Now().UTC()
	switch {
	case err == nil:
		entry.Outcome = Succeeded
	case ctx.Err() != nil && lostLock(ctx) == nil:
		entry.Outcome = Interrupted
	default:
		entry.Outcome, entry.Error = Failed, err.Error()
		if r.Redact != nil {
			entry.Error = r.Redact(entry.Error)
		}
	}
	progress.Stage(r.Log, string(entry.Stage), string(entry.Outcome), entry.End.Sub(entry.Start))
}

// collecting calls work with a session over the named backend, or over none.
func (r *run) collecting(ctx context.Context, backend string, work func(*collection.Session) error) error {
	config := collection.Config{
		Cloud: r.Cloud, Store: r.storeState, CollectTimeout: cmp.Or(r.CollectTimeout, DefaultCollectTimeout),
		AlwaysList: r.live != nil, CloudOnly: r.command == commandDestroy,
		Retain: func(state *backends.State, teardown string) error {
			return r.writeInventory(state, workdir.Collected, state.CollectedAt.Format(fileTimeLayout)+"-before-"+teardown+".json")
		},
		Observe: func(collect func() error) error {
			return r.stage(context.Background(), StageCollect, collect) // a signal does not end a collection
		},
	}
	if backend != "" && r.OpenBackend != nil {
		config.Open = func() (backends.Backend, error) { return r.OpenBackend(backend, workdir.Path(r.Dir, workdir.Backend)) }
	}
	return collection.With(ctx, config, work)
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
