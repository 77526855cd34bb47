package terraform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
)

// localStatePath is the state that plans and applies work on.
func (b *Backend) localStatePath() string { return filepath.Join(b.job.DataDir, b.store.localFile()) }

// readState returns that state, which is empty if there is none.
func (b *Backend) readState() (*state.State, error) {
	s, err := b.readLocalState()
	if err != nil {
		return nil, err
	}
	return s, b.checkOwner(s)
}

func (b *Backend) checkOwner(s *state.State) error {
	id := b.job.Identity.InfraID
	// A rule bears no mark, and a killed OpenTofu may have stored nothing else.
	telling := func(i state.Instance) bool { return b.store.remote() || !strings.Contains(i.Address.Type(), "_rule") }
	if s.Has(telling) && !s.Has(func(i state.Instance) bool { return b.module.Owns(id, i) }) {
		return model.Refuse("the Terraform state belongs to something else: it records %s, and nothing of cluster %s. "+
			"It was left as it is; give each cluster a state of its own", s.Instances[0].Address, id)
	}
	return nil
}

func (b *Backend) readLocalState() (*state.State, error) {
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

// pruneState stores the state without the instances that drop selects.
func (b *Backend) pruneState(s *state.State, drop func(state.Instance) bool) error {
	content, err := s.Without(drop)
	if err != nil {
		return err
	}
	return workdir.WriteFile(b.localStatePath(), content)
}

// storedState returns the state from where it is kept between runs.
func (b *Backend) storedState(ctx context.Context) (*state.State, error) {
	store, err := b.openStore()
	if err != nil {
		return nil, err
	}
	if !store.remote() {
		return b.readState()
	}
	s, err := b.pull(ctx)
	if err == nil {
		b.removeUserData(ctx, s)
	}
	return s, err
}

// CollectState only says whether there is a state, since the cloud lists what exists.
func (b *Backend) CollectState(ctx context.Context) (*backends.State, error) {
	s, err := b.storedState(ctx)
	if err != nil {
		return nil, err
	}
	if len(s.Instances) == 0 {
		return nil, backends.ErrNoData
	}
	return &backends.State{Source: "terraform"}, nil
}
