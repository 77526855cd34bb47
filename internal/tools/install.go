package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"provisioner/internal/model"
	"provisioner/internal/progress"
)

const (
	lockRetryInterval = 200 * time.Millisecond
	// A controller's build takes 15 CPU-minutes with a cold cache.
	installTimeout = 2 * time.Hour
)

// Install puts a tool into the tool directory, unless it is there, and returns
// its path. It lands whole or not at all, and concurrent installs do the work once.
func (s *Store) Install(ctx context.Context, t Tool) (string, error) {
	if s.Dir == "" {
		return "", model.Refuse("there is no cache directory to install %s into; set %s", t.Name, DirVariable)
	}
	path := t.pathIn(s.Dir)
	if isFile(path) {
		return path, t.checkRunnable(path)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, installTimeout, fmt.Errorf("%s was not installed within %s", t.Name, installTimeout))
	defer cancel()
	entry := filepath.Dir(path)
	unlock, err := s.lock(ctx, entry, t.Name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if !isFile(path) {
		if err := land(ctx, t, entry); err != nil {
			return "", fmt.Errorf("install %s %s: %w", t.Name, t.Version, err)
		}
	}
	return path, t.checkRunnable(path)
}

func (s *Store) lock(ctx context.Context, entry, name string) (unlock func(), err error) {
	lock := flock.New(entry + ".lock")
	locked := false
	if err = os.MkdirAll(s.Dir, 0o755); err == nil {
		locked, err = lock.TryLock()
	}
	if err != nil {
		return nil, model.Refuse("the tool directory is not writable: %w; set %s to one that is", err, DirVariable)
	}
	if !locked {
		wait := progress.StartWait(s.Log, "another process to install "+name)
		defer wait.End()
		if _, err := lock.TryLockContext(ctx, lockRetryInterval); err != nil {
			return nil, fmt.Errorf("wait for the process that holds %s: %w", lock.Path(), cmp.Or(context.Cause(ctx), err))
		}
	}
	return func() { _ = lock.Unlock() }, nil
}

func land(ctx context.Context, t Tool, entry string) error {
	// Under the lock, whatever has these names was left by a killed run.
	partial := entry + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.RemoveAll(entry), os.Mkdir(partial, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(partial)

	// Find out about noexec before a long download or build.
	path := filepath.Join(partial, t.Name)
	if err := os.WriteFile(path, nil, 0o755); err != nil {
		return err
	}
	if err := errors.Join(t.checkRunnable(path), os.Remove(path)); err != nil {
		return err
	}

	if err := t.Install(ctx, partial); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, entry)
}
