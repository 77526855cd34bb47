package main

import (
	"context"
	"errors"
	"sync"

	"github.com/urfave/cli/v2"

	"provisioner/internal/cloud"
	"provisioner/internal/diagnosis"
	"provisioner/internal/gather"
	"provisioner/internal/panics"
)

func watchFlags() []cli.Flag {
	return append(gatherFlags(), &cli.BoolFlag{Name: "fail-fast", DisableDefaultText: true,
		Usage: "stop waiting at the first diagnosis, though the machine might recover"})
}

// bootstrapWatch shows how the bootstrap machine fares. It can start before the
// wait, since that machine may boot minutes before the last resource exists.
type bootstrapWatch struct {
	session *session
	job     cloud.Job

	cancel  context.CancelFunc
	running sync.WaitGroup
	// failure gets the first diagnosis, under --fail-fast.
	failure chan error
}

// start does nothing if the watch has been started.
func (w *bootstrapWatch) start(ctx context.Context) {
	s := w.session
	if w.cancel != nil || s.cli.Bool("no-wait") {
		return
	}
	ctx, w.cancel = context.WithCancel(ctx)
	w.failure = make(chan error, 1)
	w.running.Go(func() {
		// A panic here would end the process before the runner has collected state.
		if err := panics.Catch(func() error { return w.watch(ctx) }); err != nil {
			s.log.Warn("the bootstrap machine cannot be watched: " + err.Error())
		}
	})
}

func (w *bootstrapWatch) watch(ctx context.Context) error {
	s := w.session
	sources, err := s.evidenceSources(ctx, w.job.Cloud)
	if err != nil {
		return err
	}
	defer sources.Dialer.Close()
	sources.Watch(ctx, gather.WatchInterval, func(report *diagnosis.Report) {
		s.logDiagnosis(report, "")
		if s.cli.Bool("fail-fast") {
			w.failure <- errors.New(report.Finding.Headline())
			w.cancel()
		} else {
			s.log.Info("still waiting, since machines retry and may recover; --fail-fast would stop at this")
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
