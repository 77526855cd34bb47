package workdir

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"provisioner/internal/model"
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
	note := fmt.Sprintf("%s since %s\n", Process(command), time.Now().Format(time.RFC3339))
	// Written in place: a rename would give the next run another file to lock.
	if err := os.WriteFile(path, []byte(note), 0o600); err != nil {
		_ = lock.Unlock()
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// Process names this run for people.
func Process(command string) string {
	host, _ := os.Hostname()
	return fmt.Sprintf("provisioner %s (process %d on %s)", command, os.Getpid(), host)
}

// Identity tells a locked directory from its copies, and from another
// container's of the same path. It is the same for every run in it until the
// machine restarts.
func Identity(dir string) (string, error) {
	var file syscall.Stat_t
	if err := syscall.Stat(Path(dir, lockFile), &file); err != nil {
		return "", fmt.Errorf("read %s: %w", Path(dir, lockFile), err)
	}
	// Only Linux has a boot ID. Elsewhere the host's name tells machines apart.
	machine, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		host, _ := os.Hostname()
		machine = []byte(host)
	}
	sum := sha256.Sum256(fmt.Appendf(machine, " %d %d", file.Dev, file.Ino))
	return hex.EncodeToString(sum[:])[:model.MaxRecordID], nil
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
