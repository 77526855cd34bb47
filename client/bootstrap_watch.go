package client

import (
	"context"
	"errors"
	"sync"

	"provisioner/internal/diagnosis"
	"provisioner/internal/gather"
	"provisioner/internal/panics"
)

// bootstrapWatch shows how the bootstrap machine fares. It can start before the
// wait, since that machine may boot minutes before the last resource exists.
type bootstrapWatch struct {
	*session
	failFast bool

	cancel  context.CancelFunc
	running sync.WaitGroup
	// failure gets the first diagnosis, under failFast.
	failure chan error
}

// start does nothing if the watch has been started.
func (w *bootstrapWatch) start(ctx context.Context) {
	if w.cancel != nil {
		return
	}
	ctx, w.cancel = context.WithCancel(ctx)
	w.failure = make(chan error, 1)
	w.running.Go(func() {
		// A panic here would end the process before the runner has collected state.
		if err := panics.Catch(func() error { return w.watch(ctx) }); err != nil {
			w.log.Warn("the bootstrap machine cannot be watched: " + err.Error())
		}
	})
}

func (w *bootstrapWatch) watch(ctx context.Context) error {
	sources, err := w.evidenceSources(ctx, w.job.Cloud)
	if err != nil {
		return err
	}
	defer sources.Dialer.Close()
	sources.Watch(ctx, gather.WatchInterval, func(report *diagnosis.Report) {
		w.logDiagnosis(report, "")
		if w.failFast {
			w.failure <- errors.New(report.Finding.Headline())
			w.cancel()
		} else {
			w.log.Info("still waiting, since machines retry and may recover; --fail-fast would stop at this")
		}
	})
	return nil
}

// await runs beside the wait until ctx ends. An error ends the wait.
func (w *bootstrapWatch) await(ctx context.Context) error {
	w.start(ctx)
	defer w.stop()
	select {
	case err := <-w.failure:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (w *bootstrapWatch) stop() {
	if w.cancel != nil {
		w.cancel()
		w.running.Wait()
	}
}
