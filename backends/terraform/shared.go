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
	sharedDir = "shared"
	copyFile  = "copy.tfstate"
	// storeTimeout bounds each command that reaches a shared state.
	storeTimeout = 45 * time.Second
)

var errNoAnswer = fmt.Errorf("the state's backend did not answer within %s", storeTimeout)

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
	if err := program.ShortenGrace(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, storeTimeout, errNoAnswer)
	defer cancel()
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
// if it was not, and gets the result however work ends.
func (b *Backend) withState(ctx context.Context, work func(context.Context) error) error {
	store, err := b.openStore()
	if err != nil {
		return err
	}
	if !store.remote() {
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
		storeErr = b.push(context.WithoutCancel(ctx), result.InPlaceOf(pulled), state.None)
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
	s, err := state.Parse(content)
	if err != nil {
		return nil, err
	}
	return s, b.checkOwner(s)
}

// push is the only writer of a shared state. It stores the next revision of s,
// less what drop selects, and fails if another run has changed the state.
func (b *Backend) push(ctx context.Context, s *state.State, drop func(state.Instance) bool) error {
	const name = "next.tfstate"
	content, err := s.WithoutUserData(drop)
	if err := errors.Join(err, files{name: content}.write(b.sharedPath())); err != nil {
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
	if !s.Has(state.Instance.HasUserData) {
		return
	}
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
