package terraform

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/cli"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/workdir"
)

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
	end     time.Time
}

// took reports whether the lock was made on our host while we asked for it.
// One directory has one run at a time, so its holder is dead.
func (a attempt) took(lock *cli.Lock) bool {
	return a.Host != "" && strings.HasSuffix(lock.Who, "@"+a.Host) &&
		!lock.Created.Before(a.Start) && lock.Created.Before(a.end.Add(touchSlack))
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
	lock := lockIn(err)
	if lock != nil && lock.ID != "" && (lock.ID == b.options.UnlockID || leftBy(earlier, lock)) {
		b.job.Log.Warn(fmt.Sprintf("breaking the lock %s that %s left on the state", lock.ID, lock.Who))
		if err := b.shared.Unlock(ctx, lock.ID); err != nil {
			return err
		}
		err = recordAttempt(ctx, current, command)
		lock = lockIn(err)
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

func lockIn(err error) *cli.Lock {
	if failure, ok := errors.AsType[*cli.Failure](err); ok {
		return failure.Lock()
	}
	return nil
}

func leftBy(folder string, lock *cli.Lock) bool {
	entries, _ := os.ReadDir(folder) // without records, no lock is ours
	for _, entry := range entries {
		var a attempt
		info, err := entry.Info()
		if found, _ := workdir.ReadJSON(filepath.Join(folder, entry.Name()), attemptVersion, &a); !found || err != nil {
			continue
		}
		if a.end = info.ModTime(); a.took(lock) {
			return true
		}
	}
	return false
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
		for pause(asking, touchInterval) == nil {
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
