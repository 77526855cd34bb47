package terraform

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/internal/workdir"
)

const (
	tenureVersion = 1
	heartbeat     = 500 * time.Millisecond
	// A lock can be this much younger than the last heartbeat.
	heartbeatSlack = 3 * heartbeat
)

// tenure is on disk while a command of ours may hold a shared state's lock. The
// file's modification time says when that command was last known to run.
type tenure struct {
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Start   time.Time `json:"start"`
	end     time.Time
}

// took reports whether the lock was made on our host while our command ran.
// One directory has one run at a time, so that command is dead.
func (t tenure) took(lock *cli.Lock) bool {
	return t.Host != "" && strings.HasSuffix(lock.Who, "@"+t.Host) &&
		!lock.Created.Before(t.Start) && lock.Created.Before(t.end.Add(heartbeatSlack))
}

// locking runs a command that locks a shared state. It breaks a lock that a
// killed run in this directory left, or that the user named, and no other.
func (b *Backend) locking(ctx context.Context, command func() error) error {
	// A tenure that was cut short is kept until a command gets past the lock.
	current, earlier := filepath.Join(b.job.DataDir, "lock.json"), filepath.Join(b.job.DataDir, "stale-locks")
	if _, err := os.Stat(current); err == nil {
		moved := filepath.Join(earlier, fmt.Sprint(time.Now().UnixNano()))
		if err := errors.Join(os.MkdirAll(earlier, 0o700), os.Rename(current, moved)); err != nil {
			return err
		}
	}
	err := withTenure(ctx, current, command)
	lock := lockIn(err)
	if lock != nil && lock.ID != "" && (lock.ID == b.options.UnlockID || leftBy(earlier, lock)) {
		b.job.Log.Warn(fmt.Sprintf("breaking the lock %s that %s left on the state", lock.ID, lock.Who))
		if err := b.shared.Unlock(ctx, lock.ID); err != nil {
			return err
		}
		err = withTenure(ctx, current, command)
		lock = lockIn(err)
	}
	switch {
	case lock != nil:
		return configErrorf("the Terraform state is locked by %s since %s, so another run seems to be at work on this cluster. "+
			"Wait for it to end; if it has died, add --state-unlock=%s", lock.Who, lock.Created.Format(time.RFC3339), lock.ID)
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
		var t tenure
		info, err := entry.Info()
		if found, _ := workdir.ReadJSON(filepath.Join(folder, entry.Name()), tenureVersion, &t); !found || err != nil {
			continue
		}
		if t.end = info.ModTime(); t.took(lock) {
			return true
		}
	}
	return false
}

func withTenure(ctx context.Context, path string, command func() error) error {
	host, _ := os.Hostname() // without it, no lock is ours
	if err := workdir.WriteJSON(path, tenure{Version: tenureVersion, Host: host, Start: time.Now()}); err != nil {
		return err
	}
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	var heart sync.WaitGroup
	heart.Go(func() {
		for tick := time.Tick(heartbeat); beating.Err() == nil; {
			select {
			case now := <-tick:
				_ = os.Chtimes(path, now, now) // at worst the user must break the lock
			case <-beating.Done():
			}
		}
	})
	err := command()
	stop()
	heart.Wait()
	return errors.Join(err, os.Remove(path))
}
