package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// cancelOnSignal cancels the context at the first signal, so that state is
// collected, and ends the process at the second.
func cancelOnSignal(parent context.Context, log *slog.Logger) (ctx context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends the `tee` that we write to; that must not kill us.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(parent)
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case received := <-signals:
				switch {
				case ctx.Err() == nil:
					cancel(errInterrupted)
					go log.Warn("stopping once the state is saved; a second signal stops at once")
				case received != syscall.SIGHUP: // a closing terminal sends two
					os.Exit(exitInterrupted)
				}
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(brokenPipes)
		close(stopped)
		cancel(nil)
	}
}
