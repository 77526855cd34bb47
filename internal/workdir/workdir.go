// Package workdir names and guards provisioner's own files in a directory.
package workdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"provisioner/internal/model"
)

// Name is the folder, inside the asset directory, that holds our files.
const Name = ".provisioner"

// The entries of that folder.
const (
	Journal   = "journal.json"
	Inventory = "inventory.json"
	// Collected keeps the inventory that preceded each teardown.
	Collected = "collected"
	Backend   = "backend"
	Log       = "provisioner.log"
	// Archive keeps the records of clusters that were destroyed.
	Archive = "archive"
	// KnownHosts pins the machines' SSH host keys.
	KnownHosts = "known_hosts"
	lockFile   = "lock"
)

// Path returns the path of an entry of our folder in dir.
func Path(dir string, elements ...string) string {
	return filepath.Join(append([]string{dir, Name}, elements...)...)
}

// Create makes our folder in dir, closed to other users even if it was open.
func Create(dir string) error {
	if err := os.MkdirAll(Path(dir), 0o700); err != nil {
		return err
	}
	return os.Chmod(Path(dir), 0o700)
}

// WriteFile replaces a file atomically and durably, for its owner only.
func WriteFile(path string, content []byte) error {
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	err := renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(folder), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	// The rename survives a power cut only once the folder is synced too.
	handle, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

// WriteJSON is WriteFile for a value.
func WriteJSON(path string, value any) error {
	content, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(content, '\n'))
}

// ErrDamaged marks a file that is not what was written.
var ErrDamaged = errors.New("is damaged")

// ReadJSON reads a file whose "version" field is the one given or an older one,
// which the caller migrates. It returns false if there is no such file.
func ReadJSON(path string, version int, value any) (bool, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var header struct{ Version int }
	if err := json.Unmarshal(content, &header); err != nil {
		return false, fmt.Errorf("%s %w: %w", path, ErrDamaged, err)
	}
	switch {
	case header.Version > version:
		return false, model.Refuse("%s has format version %d and this provisioner reads up to %d: use a newer one",
			path, header.Version, version)
	case header.Version < 1:
		return false, fmt.Errorf("%s %w: it has no valid format version", path, ErrDamaged)
	}
	if err := json.Unmarshal(content, value); err != nil {
		return false, fmt.Errorf("%s %w: %w", path, ErrDamaged, err)
	}
	return true, nil
}

// ArchiveRecords moves all that concerns one cluster into Archive/label, so
// that the next cluster in dir starts afresh.
func ArchiveRecords(dir, label string) error {
	entries, err := os.ReadDir(Path(dir))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(Path(dir, Archive, label), 0o700); err != nil {
		return err
	}
	move := func(name string) error { return os.Rename(Path(dir, name), Path(dir, Archive, label, name)) }
	for _, entry := range entries {
		switch name := entry.Name(); name {
		case Inventory, Collected, Backend, KnownHosts:
			if err := move(name); err != nil {
				return err
			}
		}
	}
	// Last, because the journal is what asks for this step after a crash.
	return move(Journal)
}
