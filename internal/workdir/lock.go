package workdir

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// probeTime outlasts the moment for which Running holds the lock.
const probeTime = 50 * time.Millisecond

// Lock takes dir's one lock, or fails at once and names the holder. The kernel
// releases the lock when the process ends, so it is never stale.
func Lock(dir, command string) (release func(), err error) {
	if err := Create(dir); err != nil {
		return nil, err
	}
	path := Path(dir, lockFile)
	lock := flock.New(path)
	taken, err := lock.TryLock()
	if err == nil && !taken {
		time.Sleep(probeTime)
		taken, err = lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	if !taken {
		return nil, fmt.Errorf("%s is in use by %s; wait for it to end, or stop it", dir, holder(path))
	}
	host, _ := os.Hostname()
	note := fmt.Sprintf("provisioner %s (process %d on %s, since %s)\n",
		command, os.Getpid(), host, time.Now().Format(time.RFC3339))
	// Written in place: a rename would give the next run another file to lock.
	if err := os.WriteFile(path, []byte(note), 0o600); err != nil {
		_ = lock.Unlock()
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// Running reports whether a process holds dir's lock. It creates nothing.
func Running(dir string) bool {
	lock := flock.New(Path(dir, lockFile), flock.SetFlag(os.O_RDONLY))
	free, err := lock.TryRLock()
	_ = lock.Unlock()
	return err == nil && !free
}

func holder(path string) string {
	if note, _ := os.ReadFile(path); len(note) > 0 {
		return strings.TrimSpace(string(note))
	}
	return "another provisioner"
}
