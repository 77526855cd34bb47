package terraform

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/workdir"
)

// The providers record each machine's user data, with the link to bootstrap.ign
// and the proxy's password in it. So no plan or apply is given a shared state:
// they work on a copy, and what is stored of that has no user data.

const (
	sharedDir   = "shared"
	copyFile    = "copy.tfstate"
	pushTimeout = time.Minute
)

func (b *Backend) sharedPath(elements ...string) string {
	return filepath.Join(append([]string{b.job.DataDir, sharedDir}, elements...)...)
}

// openShared initialises the only directory that reaches a shared state.
func (b *Backend) openShared(ctx context.Context) error {
	if b.shared != nil {
		return nil
	}
	program, err := b.startIn(ctx, b.sharedPath(), b.store.files())
	if err != nil {
		return err
	}
	// Nothing here needs a provider, so none is offered. Init misses those that a
	// state names, but only once it has set up the backend to read that state.
	err = program.Init(ctx, ".", settingsFile)
	if failure, ok := errors.AsType[*cli.Failure](err); err != nil && (!ok || !failure.LacksProvider()) {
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
// meanwhile, and gets the result however work ends.
func (b *Backend) withState(ctx context.Context, work func(context.Context) error) error {
	store, err := b.openStore()
	if err != nil {
		return err
	}
	if !store.remote() {
		return work(ctx)
	}
	if err := b.openShared(ctx); err != nil {
		return err
	}
	var pulled *state.State
	var copied []byte
	err = b.locking(ctx, func() error {
		return b.shared.WithLock(ctx, func(ctx context.Context) (err error) {
			if pulled, err = b.pull(ctx); err != nil {
				return err
			}
			content, err := pulled.Without(state.None)
			if err := errors.Join(err, workdir.WriteFile(b.localStatePath(), content)); err != nil {
				return err
			}
			copied = content
			return work(ctx)
		})
	})
	if copied == nil {
		return err
	}
	// Some backends take a write only from the lock's holder, so this follows the release.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pushTimeout)
	defer cancel()
	if now, _ := os.ReadFile(b.localStatePath()); bytes.Equal(now, copied) {
		return err
	}
	result, storeErr := b.readState()
	if storeErr == nil {
		storeErr = b.push(ctx, result.InPlaceOf(pulled), state.None)
	}
	return errors.Join(err, storeErr)
}

func (b *Backend) pull(ctx context.Context) (*state.State, error) {
	if err := b.openShared(ctx); err != nil {
		return nil, err
	}
	content, err := b.shared.PullState(ctx)
	if err != nil {
		return nil, err
	}
	s, err := state.Parse(content)
	if err != nil {
		return nil, err
	}
	return s, b.checkOwner(s)
}

// push is the only writer of a shared state. It stores the next revision of s,
// less what drop selects, and fails if another run holds or has changed the state.
func (b *Backend) push(ctx context.Context, s *state.State, drop func(state.Instance) bool) error {
	const name = "next.tfstate"
	content, err := s.WithoutUserData(drop)
	if err := errors.Join(err, files{name: content}.write(b.sharedPath())); err != nil {
		return err
	}
	return b.locking(ctx, func() error { return b.shared.PushState(ctx, name) })
}

// removeUserData mends a shared state that an earlier release wrote. A failure
// must not cost a collection, and the next one tries again.
func (b *Backend) removeUserData(ctx context.Context, s *state.State) {
	if !s.Has(state.Instance.HasUserData) {
		return
	}
	if err := b.push(ctx, s, state.None); err != nil {
		b.job.Log.Warn(fmt.Sprintf("the shared state holds the machines' user data, which could not be taken out: %s", err))
		return
	}
	b.job.Log.Warn("the machines' user data was taken out of the shared state; if its earlier versions are kept, delete them")
}

// Suspend makes sure that no other run is at work on a shared state.
func (b *Backend) Suspend(ctx context.Context) error {
	err := b.pruneShared(ctx, state.None)
	if errors.Is(err, errForeignState) {
		b.job.Log.Warn(err.Error())
		return nil
	}
	return err
}

// Forget empties a shared state.
func (b *Backend) Forget(ctx context.Context) error {
	if err := b.pruneShared(ctx, func(state.Instance) bool { return true }); !errors.Is(err, errForeignState) {
		return err
	}
	return nil
}

func (b *Backend) pruneShared(ctx context.Context, drop func(state.Instance) bool) error {
	if store, err := b.openStore(); err != nil || !store.remote() {
		return err
	}
	s, err := b.pull(ctx)
	if err != nil {
		return err
	}
	return b.push(ctx, s, drop)
}
