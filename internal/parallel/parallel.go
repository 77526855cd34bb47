// Package parallel runs work side by side, and turns a panic in it into an
// error: one that ended the process would skip the collection of state.
package parallel

import (
	"context"

	"golang.org/x/sync/errgroup"

	"provisioner/internal/panics"
)

// Group is an errgroup.Group that catches panics. The zero value cancels nothing.
type Group errgroup.Group

// WithContext returns a group whose first error cancels the context.
func WithContext(ctx context.Context) (*Group, context.Context) {
	group, ctx := errgroup.WithContext(ctx)
	return (*Group)(group), ctx
}

// SetLimit limits how many functions run at once.
func (g *Group) SetLimit(n int) { (*errgroup.Group)(g).SetLimit(n) }

func (g *Group) Go(f func() error) { (*errgroup.Group)(g).Go(func() error { return panics.Catch(f) }) }

// Wait waits for all, and returns the first error.
func (g *Group) Wait() error { return (*errgroup.Group)(g).Wait() }

type Step = func(context.Context) error

// Run runs all steps at once, until the first error.
func Run(ctx context.Context, steps ...Step) error {
	return Each(ctx, len(steps), steps, func(ctx context.Context, step Step) error { return step(ctx) })
}

// Each calls do for every item, at most limit at once, until the first error.
func Each[T any](ctx context.Context, limit int, items []T, do func(context.Context, T) error) error {
	group, ctx := WithContext(ctx)
	group.SetLimit(max(limit, 1))
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}

// Into makes a step that stores what get returns.
func Into[T any](target *T, get func(context.Context) (T, error)) Step {
	return func(ctx context.Context) (err error) {
		*target, err = get(ctx)
		return err
	}
}

// Go runs f in the background, and hands a panic in it to failed.
func Go(f func(), failed func(error)) {
	go func() {
		if err := panics.Catch(func() error { f(); return nil }); err != nil {
			failed(err)
		}
	}()
}
