package terraform

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/poll"
	"provisioner/internal/workdir"
)

// The providers record each machine's user data, with the link to bootstrap.ign
// and the proxy's password in it. So no plan or apply is given a shared state:
// they work on a copy, and what is stored of that has no user data.

const (
	sharedDir = "shared"
	copyFile  = "copy.tfstate"
	// storeTimeout bounds each command that reaches a shared state.
	storeTimeout = 45 * time.Second
)

var errNoAnswer = fmt.Errorf("the state's backend did not answer within %s", storeTimeout)

func (b *Backend) sharedPath() string { return filepath.Join(b.job.DataDir, sharedDir) }

// openShared initialises the only directory that reaches a shared state.
func (b *Backend) openShared(ctx context.Context) error {
	if b.shared != nil {
		return nil
	}
	program, err := b.startIn(ctx, b.sharedPath(), b.store.files())
	if err != nil {
		return err
	}
	if err := program.ShortenGrace(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, errNoAnswer)
	defer cancel()
	// Nothing here needs a provider, so none is offered. Init misses those that a
	// state names, but only once it has set up the backend to read that state.
	if err := program.Init(ctx, ".", settingsFile); err != nil && !cli.LacksProvider(err) {
		return err
	}
	if b.shared = program; !b.store.changed {
		return nil
	}
	// Only now, so that a mistyped setting is not kept.
	b.store.changed = false
	return workdir.WriteJSON(b.storePath(), b.store)
}

// withState gives work the state at localStatePath. A shared state is locked
// if it was not, and gets the result however work ends.
func (b *Backend) withState(ctx context.Context, work func(context.Context) error) error {
	if store, err := b.openStore(); err != nil {
		return err
	} else if !store.remote() {
		return work(ctx)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := b.Lock(ctx, "", stop); err != nil {
		return err
	}
	pulled, err := b.pull(ctx)
	if err != nil {
		return err
	}
	copied, err := pulled.Without(state.None)
	if err := errors.Join(err, workdir.WriteFile(b.localStatePath(), copied)); err != nil {
		return err
	}
	err = work(ctx)
	if now, _ := os.ReadFile(b.localStatePath()); bytes.Equal(now, copied) {
		return err
	}
	result, storeErr := b.readState()
	if storeErr == nil {
		result.TakePlaceOf(pulled)
		storeErr = b.push(context.WithoutCancel(ctx), result, state.None)
	}
	return errors.Join(err, storeErr)
}

func (b *Backend) pull(ctx context.Context) (*state.State, error) {
	if err := b.openShared(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, errNoAnswer)
	defer cancel()
	content, err := b.shared.PullState(ctx)
	if err != nil {
		return nil, err
	}
	return b.checkOwner(state.Parse(content))
}

// push is the only writer of a shared state. It stores the next revision of s,
// less what drop selects, and fails if another run has changed the state.
func (b *Backend) push(ctx context.Context, s *state.State, drop func(state.Instance) bool) error {
	const name = "next.tfstate"
	s.RemoveUserData()
	content, err := s.Without(drop)
	if err := errors.Join(err, workdir.WriteTree(b.sharedPath(), files{name: content})); err != nil {
		return err
	}
	held := b.holder != nil && b.holder.Alive()
	if held {
		limited, cancel := context.WithTimeoutCause(ctx, storeTimeout, errNoAnswer)
		defer cancel()
		err := b.shared.PushState(limited, name, false)
		if err == nil || limited.Err() != nil {
			return err
		}
		b.job.Log.Debug(err.Error())
	}
	// Some backends, such as azurerm, take a write only from the process that has the lock.
	if err := b.unlock(); err != nil {
		return err
	}
	if err = b.locking(ctx, func(ctx context.Context) error { return b.shared.PushState(ctx, name, true) }); err == nil {
		err = os.Remove(b.attemptPath())
	}
	if held {
		if err := b.hold(ctx); err != nil {
			b.lost(err)
		}
	}
	return err
}

// removeUserData mends a shared state that an earlier release wrote. A failure
// must not cost a collection, and the next one tries again.
func (b *Backend) removeUserData(ctx context.Context, s *state.State) {
	if err := b.push(ctx, s, state.None); err != nil {
		b.job.Log.Warn(fmt.Sprintf("the shared state holds the machines' user data, which could not be taken out: %s", err))
		return
	}
	b.job.Log.Warn("the machines' user data was taken out of the shared state; if its earlier versions are kept, delete them")
}

// Suspend has nothing to stop: Terraform rebuilds nothing by itself.
func (b *Backend) Suspend(context.Context) error { return nil }

// Forget empties a shared state. If it cannot, it only warns: what a state
// records and the cloud lacks is simply made by the next apply.
func (b *Backend) Forget(ctx context.Context) error {
	err := b.emptyShared(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	b.job.Log.Warn("the shared Terraform state was not emptied: " + err.Error())
	return nil
}

func (b *Backend) emptyShared(ctx context.Context) error {
	if store, err := b.openStore(); err != nil || !store.remote() {
		return err
	}
	if b.lockFailed {
		return errors.New("it could not be locked. If it still exists, destroy again with --state-backend and --state-config")
	}
	s, err := b.pull(ctx)
	if err != nil || len(s.Instances) == 0 {
		return err
	}
	// The sweep is over, and a lock that was lost now would only fail the destroy.
	if err := b.unlock(); err != nil {
		return err
	}
	return b.push(ctx, s, func(state.Instance) bool { return true })
}

const (
	attemptVersion = 1
	touchInterval  = 500 * time.Millisecond
	// A lock can be this much younger than its attempt's file.
	touchSlack = 3 * touchInterval
)

// attempt is on disk from when we ask for a shared state's lock until it is known
// to be free. The file's modification time says when we last were still asking.
type attempt struct {
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Start   time.Time `json:"start"`
}

func (b *Backend) attemptPath() string { return filepath.Join(b.job.DataDir, "lock.json") }

// Lock holds a shared state's own lock until Close. Terraform chooses the name
// of its holder.
func (b *Backend) Lock(ctx context.Context, _ string, lost func(error)) (err error) {
	if store, err := b.openStore(); err != nil || !store.remote() || b.holder != nil {
		return err
	}
	if err = b.openShared(ctx); err == nil {
		b.lost = lost
		err = b.hold(ctx)
	}
	b.lockFailed = err != nil
	return err
}

func (b *Backend) hold(ctx context.Context) error {
	return b.locking(ctx, func(ctx context.Context) (err error) {
		b.holder, err = b.shared.Hold(ctx, b.lost)
		return err
	})
}

func (b *Backend) unlock() error {
	holder := b.holder
	if b.holder = nil; holder == nil {
		return nil
	}
	if !holder.Release() {
		b.job.Log.Warn("the Terraform state may still be locked; the next run in this directory breaks that lock, and elsewhere --state-unlock does")
		return nil
	}
	return os.Remove(b.attemptPath())
}

// locking runs a command that locks a shared state. It breaks a lock that a
// killed run in this directory left, or that the user named, and no other.
// After a success, the caller removes the attempt's file once the lock is free.
func (b *Backend) locking(ctx context.Context, command func(context.Context) error) error {
	// Earlier attempts are kept until a command gets past the lock.
	current, earlier := b.attemptPath(), filepath.Join(b.job.DataDir, "stale-locks")
	if _, err := os.Stat(current); err == nil {
		moved := filepath.Join(earlier, fmt.Sprint(time.Now().UnixNano()))
		if err := errors.Join(os.MkdirAll(earlier, 0o700), os.Rename(current, moved)); err != nil {
			return err
		}
	}
	err := recordAttempt(ctx, current, command)
	lock := cli.LockIn(err)
	if lock != nil && lock.ID != "" && (lock.ID == b.options.UnlockID || leftBy(earlier, lock)) {
		b.job.Log.Warn(fmt.Sprintf("breaking the lock %s that %s left on the state", lock.ID, lock.Who))
		if err := b.shared.Unlock(ctx, lock.ID); err != nil {
			return err
		}
		err = recordAttempt(ctx, current, command)
		lock = cli.LockIn(err)
	}
	switch {
	case lock != nil:
		return model.Refuse("%w: its Terraform state is locked by %s since %s. Wait for it to end; if it has died, add --state-unlock=%s",
			backends.ErrLocked, lock.Who, lock.Created.Format(time.RFC3339), lock.ID)
	case err == nil:
		return os.RemoveAll(earlier)
	}
	return err
}

// leftBy reports whether the lock was made on our host during one of the attempts
// in folder. One directory has one run at a time, so its holder is dead.
func leftBy(folder string, lock *cli.Lock) bool {
	entries, _ := os.ReadDir(folder) // without records, no lock is ours
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		var a attempt
		info, err := entry.Info()
		found, _ := workdir.ReadJSON(filepath.Join(folder, entry.Name()), attemptVersion, &a)
		return found && err == nil && a.Host != "" && strings.HasSuffix(lock.Who, "@"+a.Host) &&
			!lock.Created.Before(a.Start) && lock.Created.Before(info.ModTime().Add(touchSlack))
	})
}

func recordAttempt(ctx context.Context, path string, command func(context.Context) error) error {
	host, _ := os.Hostname() // without it, no lock is ours
	if err := workdir.WriteJSON(path, attempt{Version: attemptVersion, Host: host, Start: time.Now()}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, errNoAnswer)
	defer cancel()
	asking, stop := context.WithCancel(context.WithoutCancel(ctx))
	var touching parallel.Group
	touching.Go(func() error {
		for poll.Sleep(asking, touchInterval) == nil {
			_ = os.Chtimes(path, time.Time{}, time.Now()) // at worst the user must break the lock
		}
		return nil
	})
	err := command(ctx)
	stop()
	// A command that was cut off may have got the lock.
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, os.Remove(path))
	}
	return errors.Join(err, touching.Wait())
}
