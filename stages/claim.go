package stages

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/samber/lo"

	"provisioner/backends"
	"provisioner/internal/claim"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages/internal/collection"
)

// lockLost is the cause with which the loss of a lock ends a run's context.
type lockLost struct{ error }

func (l lockLost) Unwrap() []error { return []error{ErrLockLost, l.error} }

func (r *run) lose(err error) { r.stop(lockLost{err}) }

func lostLock(ctx context.Context) error {
	if lost, ok := errors.AsType[lockLost](context.Cause(ctx)); ok {
		return lost
	}
	return nil
}

func randomID() string { return rand.Text()[:model.MaxRecordID] }

// readRecord takes the claim too, unless the run only reads. A cluster without
// a record gets one only when a change is certain, so that refusals leave nothing.
func (r *run) readRecord(ctx context.Context) (err error) {
	if r.live == nil {
		return nil
	}
	if r.readOnly {
		r.record, err = r.live.ReadRecord(ctx)
		return err
	}
	for {
		if r.record, err = r.awaitClaim(ctx); err != nil || r.record == nil {
			return err
		}
		record := r.record.Record
		if r.record.Unreadable {
			record = model.Record{Build: r.journal.Build, Backend: r.journal.Backend}
		}
		if err := r.takeClaim(ctx, record, r.record.Revision, true); !errors.Is(err, model.ErrConflict) {
			return err
		}
	}
}

func (r *run) awaitClaim(ctx context.Context) (*model.StoredRecord, error) {
	stored, err := claim.Await(ctx, r.live, r.directory, r.Log)
	if held, ok := errors.AsType[*claim.HeldError](err); ok {
		return nil, model.Refuse("%w %s: %s; nothing was changed. Run this again when it has ended", ErrClaimed, r.InfraID, held.Holder)
	}
	return stored, err
}

func (r *run) takeClaim(ctx context.Context, record model.Record, revision string, mayWatch bool) (err error) {
	record.Claim = model.Claim{Directory: r.directory, Run: randomID(), Holder: workdir.Process(r.command) + " in " + r.Dir}
	if r.claim, err = claim.Take(ctx, r.live, record, revision, mayWatch, r.lose); err != nil {
		return fmt.Errorf("claim the cluster: %w", err)
	}
	if r.claim.Watching() {
		r.Log.Warn("these credentials cannot claim the cluster; nobody else holds it, and this run stops if anyone takes it")
	}
	return nil
}

// makeRecord gives the cluster its record, and makes sure that what the run saw
// before it held the claim still holds.
func (r *run) makeRecord(ctx context.Context, record model.Record, mayWatch bool) error {
	changed := model.Refuse("%w %s, or was while this one began; nothing was changed. Run this again", ErrClaimed, r.InfraID)
	err := r.takeClaim(ctx, record, "", mayWatch)
	for errors.Is(err, model.ErrConflict) {
		stored, awaitErr := r.awaitClaim(ctx)
		if awaitErr != nil {
			return awaitErr
		}
		if stored == nil || stored.Claim.Directory != r.directory {
			return changed
		}
		// A killed run of this directory asked for it, and the cloud was slow.
		err = r.takeClaim(ctx, record, stored.Revision, mayWatch)
	}
	if errors.Is(err, model.ErrNotAllowed) {
		return &backends.ConfigError{Err: err}
	} else if err != nil {
		return err
	}
	marks, machines, err := r.marksAndMachines(ctx)
	if err == nil && (!lo.Every(marks, r.cloudMarks) || len(r.machines) > 0 && len(machines) == 0) {
		return errors.Join(changed, r.deleteRecord(ctx))
	}
	if !r.claim.Watching() {
		r.record = &model.StoredRecord{Record: record}
	}
	r.journal.Build = record.Build
	return err
}

// hold takes the locks that a backend's work needs and the run still lacks, and
// tells other directories of that backend. Only building needs a claim that is
// written. With force, a run that was not given the shared state goes on without.
func (r *run) hold(ctx context.Context, session *collection.Session, backend string, building, force bool) error {
	place, err := session.Place()
	if err != nil {
		return err
	}
	place = place[:min(len(place), model.MaxPlace)]
	if r.record != nil && r.record.Place != "" && r.record.Place != place && (place == "" || building) && !force {
		return model.Refuse("the cloud says that cluster %s keeps its %s state in %s, which this run was not given; nothing was changed. "+
			"If that is right, pass the flags that name it", r.InfraID, backend, r.record.Place)
	}
	if err := r.lockBackend(ctx, session); err != nil {
		return err
	}
	if !building {
		backend = r.journal.Backend // a flag does not say which one built the cluster
	}
	switch {
	case r.live == nil:
		return nil
	case r.claim == nil:
		record := model.Record{Build: r.journal.Build, Backend: backend, Place: place}
		if r.journal.Account == "" && !r.exists() {
			record.Build = randomID()
		}
		return r.makeRecord(ctx, record, !building)
	case building && r.claim.Watching():
		return model.Refuse("%w with these credentials, and nothing is built without a claim in it", model.ErrNotAllowed)
	case r.record.Backend == "" && backend != "" || r.record.Place == "" && place != "":
		return r.claim.Update(ctx, func(record *model.Record) { record.Backend, record.Place = backend, cmp.Or(record.Place, place) })
	}
	return nil
}

// holdForDestroy is hold for a command that needs no records of the backend's.
func (r *run) holdForDestroy(ctx context.Context, session *collection.Session, found bool) error {
	if err := r.lockBackend(ctx, session); errors.Is(err, backends.ErrLocked) {
		return err
	} else if err != nil {
		r.Log.Warn("going on without the lock of the backend's shared state: " + err.Error())
	}
	if r.live == nil || r.claim != nil || !found {
		return nil
	}
	return r.makeRecord(ctx, model.Record{Build: r.journal.Build, Backend: r.journal.Backend}, true)
}

func (r *run) lockBackend(ctx context.Context, session *collection.Session) error {
	err := session.Lock(ctx, r.directory, r.lose)
	if errors.Is(err, backends.ErrLocked) {
		return &backends.ConfigError{Err: err}
	}
	return err
}

func (r *run) deleteRecord(ctx context.Context) (err error) {
	switch {
	case r.claim != nil:
		err = r.claim.Delete(ctx)
	case r.live != nil:
		err = r.live.DeleteRecord(ctx, "")
	}
	if err != nil {
		return fmt.Errorf("delete the cluster's record %s: %w", model.RecordName(r.InfraID), err)
	}
	r.claim, r.record = nil, nil
	return nil
}

// releaseClaim fails only if the claim turns out to have been another's.
func (r *run) releaseClaim(ctx context.Context) error {
	if r.claim == nil {
		return nil
	}
	switch err := r.claim.Release(ctx); {
	case errors.Is(err, model.ErrConflict):
		return lockLost{fmt.Errorf("%w: %w", claim.ErrLost, err)}
	case err != nil:
		r.Log.Warn(fmt.Sprintf("the claim on the cluster was not released, and lapses in %s: %v", claim.Lapse, err))
	}
	return nil
}
