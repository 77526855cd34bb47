// Package custody makes "collection precedes teardown" a matter of types.
//
// The runner never holds a backend. It gets a Keeper, which can provision and
// collect. Only a Receipt can delete, only a collection that reached the disk
// yields one, and only With can close the backend, after collecting.
package custody

import (
	"context"
	"errors"
	"fmt"
	"time"

	"provisioner/backends"
	"provisioner/internal/panics"
)

// Cloud is the part of a cloud that lists and deletes.
type Cloud interface {
	Inventory(ctx context.Context) (*backends.State, error)
	RemoveBootstrap(ctx context.Context) error
	Destroy(ctx context.Context) error
}

// Terms is what With takes into custody.
type Terms struct {
	// Open makes the backend. If it is nil, there is only the cloud.
	Open  func() (backends.Backend, error)
	Cloud Cloud
	// Remains, if set, returns what a successful Destroy has left.
	Remains func() *backends.State
	// ListCloud makes every collection a listing of the cloud.
	ListCloud bool
	// Store puts a collected state on disk.
	Store func(*backends.State) error
	// Retain keeps a copy, which later collections leave alone, of the state
	// that precedes the named teardown.
	Retain func(state *backends.State, teardown string) error
	// Observe wraps each collection, so that the runner can record it.
	Observe func(collect func() error) error
	// CollectTimeout bounds a collection, which cancellation does not end.
	CollectTimeout time.Duration
}

// Keeper holds a backend for the length of one call of With.
type Keeper struct {
	terms   Terms
	backend backends.Backend
	// current is the one valid Receipt, if nothing has changed since it was made.
	current *Receipt
	// attempted is whether a collection was tried since the last change.
	attempted bool
}

// With opens the backend and calls work. However work ends, a collection has
// been attempted since the last change before the backend is closed.
func With(ctx context.Context, terms Terms, work func(*Keeper) error) error {
	k := &Keeper{terms: terms}
	if terms.Open != nil {
		var err error
		if k.backend, err = terms.Open(); err != nil {
			return err
		}
	}
	errs := []error{panics.Catch(func() error { return work(k) })}
	if !k.attempted {
		errs = append(errs, panics.Catch(func() error {
			_, err := k.Collect(ctx)
			return err
		}))
	}
	k.current = nil
	if k.backend != nil {
		if err := panics.Catch(k.backend.Close); err != nil {
			errs = append(errs, fmt.Errorf("stop the backend: %w", err))
		}
	}
	return errors.Join(errs...)
}

// Preflight runs the backend's own checks, if it has any.
func (k *Keeper) Preflight(ctx context.Context) error {
	if p, ok := k.backend.(backends.Preflighter); ok {
		return p.Preflight(ctx)
	}
	return nil
}

// Provision calls the backend's.
func (k *Keeper) Provision(ctx context.Context) error {
	k.Expire()
	return k.backend.Provision(ctx)
}

// Expire declares that what was collected may no longer be true.
func (k *Keeper) Expire() { k.current, k.attempted = nil, false }

// Collect puts the current state on disk, even if ctx is cancelled.
func (k *Keeper) Collect(ctx context.Context) (*Receipt, error) {
	k.current, k.attempted = nil, true
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), k.terms.CollectTimeout)
	defer cancel()

	receipt := &Receipt{keeper: k}
	err := k.terms.Observe(func() (err error) {
		if receipt.state, receipt.fromBackend, err = k.read(ctx); err != nil {
			if ctx.Err() != nil {
				return fmt.Errorf("not finished after %s (--collect-timeout): %w", k.terms.CollectTimeout, err)
			}
			return err
		}
		return k.terms.Store(receipt.state)
	})
	if err != nil {
		return nil, err
	}
	k.current = receipt
	return receipt, nil
}

func (k *Keeper) read(ctx context.Context) (state *backends.State, fromBackend bool, err error) {
	if k.backend != nil && !k.terms.ListCloud {
		state, err = k.backend.CollectState(ctx)
		fromBackend = !errors.Is(err, backends.ErrNoData)
	}
	if !fromBackend {
		state, err = k.terms.Cloud.Inventory(ctx)
	}
	if err == nil && state == nil {
		err = errors.New("the collection returned no state")
	}
	return state, fromBackend, err
}
