package terraform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/workdir"
)

var errForeignState = errors.New("the Terraform state belongs to something else")

func (b *Backend) localStatePath() string { return filepath.Join(b.job.DataDir, localStateFile) }

// readState returns the cluster's state, which is empty if there is none.
func (b *Backend) readState(ctx context.Context) (*state.State, error) {
	store, err := b.openStore()
	if err != nil {
		return nil, err
	}
	read := b.readLocalState
	if store.remote() {
		read = b.readRemoteState
	}
	s, err := read(ctx)
	if err != nil {
		return nil, err
	}
	id := b.job.Identity.InfraID
	if len(s.Instances) > 0 && !s.Has(func(i state.Instance) bool { return b.module.Owns(id, i) }) {
		return nil, configErrorf("%w: it records %s, and nothing of cluster %s. It was left as it is; give each cluster a state of its own",
			errForeignState, s.Instances[0].Address, id)
	}
	return s, nil
}

func (b *Backend) readLocalState(context.Context) (*state.State, error) {
	content, err := os.ReadFile(b.localStatePath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s, err := state.Parse(content)
	if !errors.Is(err, state.ErrDamaged) {
		return s, err
	}
	// Terraform rewrites the file in place, so a kill can leave half of it.
	b.job.Log.Warn(fmt.Sprintf("%s: %s; the cloud will be asked instead", b.localStatePath(), err))
	return state.Empty(), os.Rename(b.localStatePath(), b.localStatePath()+".damaged")
}

func (b *Backend) readRemoteState(ctx context.Context) (*state.State, error) {
	if err := b.open(ctx, providerOnly); err != nil {
		return nil, err
	}
	content, err := b.cli.PullState(ctx)
	if err != nil {
		return nil, err
	}
	return state.Parse(content)
}

// pruneState stores the state without the instances that drop selects. It
// fails if another run holds the state or has changed it since it was read.
func (b *Backend) pruneState(ctx context.Context, s *state.State, drop func(state.Instance) bool) error {
	content, err := s.Without(drop)
	if err != nil {
		return err
	}
	if !b.store.remote() {
		return workdir.WriteFile(b.localStatePath(), content)
	}
	const name = "next.tfstate"
	if err := (files{name: content}).write(b.workPath()); err != nil {
		return err
	}
	return b.locking(ctx, func() error { return b.cli.PushState(ctx, name) })
}

// CollectState reports what Terraform's state records. Of each resource it
// takes the ID, and of a machine its place and addresses.
func (b *Backend) CollectState(ctx context.Context) (*backends.State, error) {
	s, err := b.readState(ctx)
	if err != nil {
		return nil, err
	}
	if len(s.Instances) == 0 {
		return nil, backends.ErrNoData
	}
	collected := &backends.State{Source: "terraform", Machines: []backends.Machine{}}
	for _, instance := range s.Instances {
		address, id := instance.Address, instance.Text("id")
		kind, name := b.describe(address)
		tags, _ := instance.Attributes["tags"].(map[string]any)
		nameTag, _ := tags["Name"].(string)
		collected.Resources = append(collected.Resources, backends.Resource{
			Kind: kind.Name, ID: id, Name: cmp.Or(nameTag, instance.Text("name"), name), Bootstrap: address.Bootstrap(),
		})
		if kind.Machine {
			machine := b.module.Machine(instance, s)
			machine.Name, machine.ID, machine.Role = name, id, backends.RoleControlPlane
			if address.Bootstrap() {
				machine.Role = backends.RoleBootstrap
			}
			collected.Machines = append(collected.Machines, machine)
		}
	}
	return collected, nil
}

// Suspend makes sure that no other run is at work on a remote state.
func (b *Backend) Suspend(ctx context.Context) error {
	err := b.pruneRemoteState(ctx, func(state.Instance) bool { return false })
	if errors.Is(err, errForeignState) {
		b.job.Log.Warn(err.Error())
		return nil
	}
	return err
}

// Forget empties a remote state.
func (b *Backend) Forget(ctx context.Context) error {
	if err := b.pruneRemoteState(ctx, func(state.Instance) bool { return true }); !errors.Is(err, errForeignState) {
		return err
	}
	return nil
}

func (b *Backend) pruneRemoteState(ctx context.Context, drop func(state.Instance) bool) error {
	if store, err := b.openStore(); err != nil || !store.remote() {
		return err
	}
	s, err := b.readState(ctx)
	if err != nil {
		return err
	}
	return b.pruneState(ctx, s, drop)
}
