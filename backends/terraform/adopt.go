package terraform

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/poll"
	"provisioner/internal/progress"
)

const (
	settleTimeout  = 30 * time.Minute
	settleInterval = 3 * time.Second
)

// look reads the state and asks the cloud what it holds of the module.
func (b *Backend) look(ctx context.Context) (*state.State, *module.Matches, error) {
	recorded, err := b.readState()
	if err != nil {
		return nil, nil, err
	}
	found, err := b.match(ctx, recorded)
	return recorded, found, err
}

func (b *Backend) match(ctx context.Context, recorded *state.State) (*module.Matches, error) {
	found := module.NewMatches(recorded)
	if err := b.module.Match(ctx, b.job.Cloud, b.job.Description, found); err != nil {
		return nil, fmt.Errorf("list what exists of the cluster: %w", err)
	}
	return found, nil
}

// settle waits for what the cloud is still making, as Terraform would have,
// and removes what it failed to make.
func (b *Backend) settle(ctx context.Context, recorded *state.State, found *module.Matches) (*module.Matches, error) {
	const name = "what an earlier attempt began"
	var wait *progress.Wait
	removed := map[string]bool{}
	for deadline := time.Now().Add(settleTimeout); ; {
		unsettled, err := b.unsettled(ctx, found, removed)
		if err != nil || unsettled == "" {
			return found, err
		}
		if wait == nil {
			wait = progress.StartWait(b.job.Log, name)
			defer wait.End()
		}
		wait.Observe(unsettled)
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("waited %s for %s: %s", settleTimeout, name, unsettled)
		}
		if err := poll.Sleep(ctx, settleInterval); err != nil {
			return nil, fmt.Errorf("wait for %s (%s): %w", name, unsettled, err)
		}
		if found, err = b.match(ctx, recorded); err != nil {
			return nil, err
		}
	}
}

func (b *Backend) unsettled(ctx context.Context, found *module.Matches, removed map[string]bool) (string, error) {
	var observations []string
	for _, object := range found.Found() {
		kind, name := b.describe(object.Address)
		label := kind.Name + " " + name
		switch {
		case object.Pending != "":
			observations = append(observations, label+" is "+object.Pending)
		case object.Fault == "":
		case object.Remove == nil || object.ControlPlane:
			return "", fmt.Errorf("%s (%s) has failed: %s. It was left as it is; mend the cause, delete it, and apply again",
				label, object.ID, object.Fault)
		default:
			if !removed[object.ID] {
				b.job.Log.Warn(fmt.Sprintf("%s has failed and will be made again: %s", label, object.Fault))
				if err := b.remove(ctx, object); err != nil {
					return "", err
				}
				removed[object.ID] = true
			}
			observations = append(observations, label+" is being deleted")
		}
	}
	return strings.Join(observations, ", "), nil
}

// findFault asks the cloud why a resource went into an error state, which the
// OpenStack provider does not say.
func (b *Backend) findFault(ctx context.Context, err error) error {
	failure, reported := errors.AsType[*cli.Failure](err)
	if !reported || !strings.Contains(strings.ToLower(failure.Reason), "unexpected state 'error'") {
		return err
	}
	_, found, lookErr := b.look(ctx)
	if lookErr != nil {
		return errors.Join(err, lookErr)
	}
	switch object, exists := found.At(failure.Address); {
	case object.Fault != "":
		failure.Reason = object.Fault
	case exists: // the request was repeated, and the other result is sound
		return fmt.Errorf("the provider and the cloud's listing %w", errDisagree)
	}
	return err
}

// complete adds to the objects what Terraform sets only as it creates them.
func (b *Backend) complete(ctx context.Context, found *module.Matches) error {
	for _, object := range found.Found() {
		if object.Complete == nil {
			continue
		}
		if err := object.Complete(ctx); err != nil {
			kind, _ := b.describe(object.Address)
			return fmt.Errorf("complete %s %s: %w", kind.Name, object.ID, err)
		}
	}
	return nil
}

// removeSpares deletes the twins that repeated requests made. By now the state
// on disk records the one of each pair that is in use.
func (b *Backend) removeSpares(ctx context.Context, found *module.Matches) error {
	var errs []error
	for _, spare := range found.Duplicates() {
		kind, name := b.describe(spare.Address)
		switch {
		case spare.Leaving():
		case spare.Used: // Neutron would take a port or a floating IP from a running server
			errs = append(errs, fmt.Errorf("there is a second %s %s, %s, which is in use and was left as it is; "+
				"free it or delete it, and apply again", kind.Name, name, spare.ID))
		case spare.Remove == nil || spare.ControlPlane && spare.Fault == "":
			errs = append(errs, fmt.Errorf("there is a second %s %s, %s, which the cluster does not use; delete it and apply again",
				kind.Name, name, spare.ID))
		default:
			b.job.Log.Info(fmt.Sprintf("a repeated request made a second %s %s, %s", kind.Name, name, spare.ID))
			errs = append(errs, b.remove(ctx, spare))
		}
	}
	return errors.Join(errs...)
}

func (b *Backend) remove(ctx context.Context, object module.Object) error {
	kind, _ := b.describe(object.Address)
	if err := object.Remove(ctx); err != nil {
		return fmt.Errorf("delete %s %s: %w", kind.Name, object.ID, err)
	}
	progress.Resource(b.job.Log, kind.Name, object.ID, progress.Deleted)
	return nil
}
