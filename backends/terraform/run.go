package terraform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/progress"
)

const (
	// So many attempts in a row may finish nothing new. The pauses add up to 15 s.
	fruitlessAttempts = 5
	firstPause        = time.Second
)

var errDisagree = errors.New("disagree about what exists")

// persist repeats an attempt for as long as its failures are of a passing kind
// and it gets further now and then.
func (b *Backend) persist(ctx context.Context, attempt func(context.Context, func(cli.Event)) error) error {
	finished, fruitless := map[cli.Change]bool{}, 0
	observe := func(event cli.Event) {
		if event.Step == cli.Finished && !finished[event.Change] {
			finished[event.Change], fruitless = true, 0
		}
		b.reportEvent(event)
	}
	for {
		err := attempt(ctx, observe)
		failure, reported := errors.AsType[*cli.Failure](err)
		if reported && failure.Address != "" {
			kind, name := b.describe(failure.Address)
			failure.Subject = kind.Name + " " + name
		}
		passing := errors.Is(err, errDisagree) || reported && failure.Passing()
		if fruitless++; !passing || fruitless == fruitlessAttempts {
			return err
		}
		b.job.Log.Warn(err.Error() + "; trying again")
		if stopped := pause(ctx, firstPause<<(fruitless-1)); stopped != nil {
			return fmt.Errorf("%w, after %w", stopped, err)
		}
	}
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// describe returns a resource's kind and name. One of a kind goes by the cluster's.
func (b *Backend) describe(address state.Address) (module.Kind, string) {
	kind := b.module.Kind(address.Type())
	kind.Name = cmp.Or(kind.Name, address.Type())
	return kind, cmp.Or(address.Name(), b.job.Identity.InfraID)
}

func (b *Backend) reportEvent(event cli.Event) {
	begun, done := progress.Creating, progress.Created
	if event.Action == "delete" {
		begun, done = progress.Deleting, progress.Deleted
	}
	switch {
	case event.Step == cli.Errored:
		b.report(event.Address, progress.Failed)
	case event.Action == "update":
		// This finishes something that was reported as adopted.
	case event.Step == cli.Started:
		b.report(event.Address, begun)
	default:
		b.report(event.Address, done)
	}
}

// report leaves minor resources to the debug log, which has Terraform's own lines.
func (b *Backend) report(address state.Address, reached progress.State) {
	if kind, name := b.describe(address); !kind.Minor || reached == progress.Failed {
		progress.Resource(b.job.Log, kind.Name, name, reached)
	}
}
