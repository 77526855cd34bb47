package stages

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"provisioner/internal/panics"
)

const (
	// lastMarkTimeout bounds the attempt to tag a half-built cluster as preserved.
	lastMarkTimeout = 15 * time.Second
	// earlyMarkInterval is how often that is tried while Provision runs.
	earlyMarkInterval = 5 * time.Second
)

// mark records a fact in the journal and then in the cloud.
func (r *run) mark(ctx context.Context, mark Mark) error {
	r.journal.add(mark)
	if err := r.save(); err != nil {
		return err
	}
	return r.publishMarks(ctx)
}

// publishMarks gives the cloud each mark that only the journal has.
func (r *run) publishMarks(ctx context.Context) error {
	for _, mark := range r.journal.Marks {
		if slices.Contains(r.cloudMarks, mark) {
			continue
		}
		if err := r.Cloud.Mark(ctx, mark); err != nil {
			return fmt.Errorf("tag the cluster as %s: %w", mark, err)
		}
		r.cloudMarks = append(r.cloudMarks, mark)
	}
	return nil
}

// markingPreserved tags the cluster while provision runs. The bootstrap machine
// exists minutes before that returns, and a kill may take the journal with it.
func (r *run) markingPreserved(provision func(context.Context) error) func(context.Context) error {
	if !r.journal.Has(MarkPreserved) {
		return provision
	}
	return func(ctx context.Context) error {
		marking, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			for {
				select {
				case <-marking.Done():
					return
				case <-time.After(earlyMarkInterval):
				}
				if err := panics.Catch(func() error { return r.restorePreserved(marking) }); err != nil {
					r.Log.Debug(err.Error())
				}
			}
		})
		return provision(ctx)
	}
}

// restorePreserved asks each time: a backend that is still making the tagged
// resource may overwrite its tags.
func (r *run) restorePreserved(ctx context.Context) error {
	marks, err := r.Cloud.Marks(ctx)
	if err != nil || slices.Contains(marks, MarkPreserved) {
		return err
	}
	return r.Cloud.Mark(ctx, MarkPreserved)
}

// markHalfBuilt protects a bootstrap machine that a failed Provision may have
// made. If nothing exists to carry the tag, there is no machine either.
func (r *run) markHalfBuilt(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastMarkTimeout)
	defer cancel()
	if err := r.publishMarks(ctx); err != nil {
		r.Log.Debug(err.Error())
	}
}
