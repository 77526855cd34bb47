package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// loadAll reads the whole asset directory and opens the cluster's cloud.
func (s *session) loadAll(ctx context.Context) error {
	if err := s.readAssets(); err != nil {
		return err
	}
	return s.openCloud(ctx)
}

// load is loadAll for commands that can do with metadata.json, or with an ID.
func (s *session) load(ctx context.Context, t Target) error {
	if err := s.identify(t); err != nil {
		return err
	}
	if err := s.openCloud(ctx); err != nil || t.Dir != "" {
		return err
	}
	return s.useStateDir(ctx, t)
}

// identify learns all that it can of a target, and sends nothing.
func (s *session) identify(t Target) (err error) {
	switch {
	case t.Dir == "":
		return s.useID(t)
	case t.InfraID != "":
		return model.Refuse("give either --dir or --infra-id, not both")
	case t.Place != Place{}:
		return model.Refuse("%s go with --infra-id; a directory's metadata.json names its own", listPlatforms(" and ", func(p Platform) string { return "--" + p.PlaceFlag }))
	}
	if err := s.useDir(t.Dir); err != nil {
		return err
	}
	if err = s.readAssets(); err == nil {
		return nil
	}
	s.secrets.Add(assets.ReadSecrets(s.dir)...)
	s.log.Debug("going on with metadata.json alone: " + err.Error())
	if s.job.Identity, err = cluster.ReadIdentity(s.dir); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; pass --dir the cluster's asset directory. If that is lost, "+
			"`provisioner list` finds the cluster by its tags", err)
	}
	return model.AsConfigError(err)
}

func (s *session) readAssets() error {
	loaded, err := assets.Load(s.dir)
	if err != nil {
		return model.AsConfigError(err)
	}
	s.secrets.Add(loaded.Secrets()...)
	description, err := cluster.Describe(loaded)
	if err != nil {
		return model.AsConfigError(err)
	}
	s.job.Identity, s.job.Assets, s.job.Description = description.Identity, loaded, description
	return nil
}

func (s *session) useID(t Target) error {
	if err := cluster.ValidateInfraID(t.InfraID); err != nil {
		return fmt.Errorf("--infra-id: %w", err)
	}
	platform, err := t.Place.platform()
	if err != nil {
		return err
	}
	s.job.Identity = cluster.Identity{Platform: cluster.Platform(platform.Name), InfraID: t.InfraID}
	*platform.place(&s.job.Identity) = t.Place.Name
	return nil
}

// useStateDir chooses the folder, in the user's state directory, that keeps the
// records of a cluster without an asset directory. It does not make it.
func (s *session) useStateDir(ctx context.Context, t Target) error {
	account, err := s.job.Cloud.Account(ctx)
	if err != nil {
		return model.AsConfigError(fmt.Errorf("check the credentials: %w", err))
	}
	stateHome := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(stateHome) {
		home, err := os.UserHomeDir()
		if err != nil {
			return model.Refuse("nowhere to keep the cluster's records: %w; set XDG_STATE_HOME", err)
		}
		stateHome = filepath.Join(home, ".local", "state")
	}
	s.dir = filepath.Join(stateHome, "provisioner", t.InfraID, url.QueryEscape(t.Place.Name+" "+account))
	s.log.Debug("records are kept in " + s.dir)
	return nil
}

// openCloud completes a job that has its Identity.
func (s *session) openCloud(ctx context.Context) (err error) {
	if s.platform, err = findPlatform(string(s.job.Identity.Platform)); err != nil {
		return err
	}
	s.job.Log, s.job.Secrets, s.job.DataDir = s.log, s.secrets, workdir.Path(s.dir, workdir.Backend)
	opened, err := s.platform.open(ctx, s.job)
	if err != nil {
		return model.AsConfigError(err)
	}
	s.job.Cloud, s.closers = opened, append(s.closers, opened)
	return nil
}

// newRunner wires the session's job to the runner. A command that changes the
// cluster gives its name, and is logged in the directory.
func (s *session) newRunner(backend BackendOptions, timeouts Timeouts, command string) (*stages.Runner, error) {
	err := s.useBackend(backend)
	if err == nil && command != "" {
		err = s.keepLog(command)
	}
	s.timeouts = timeouts.WithDefaults()
	return &stages.Runner{
		Dir: s.dir, InfraID: s.job.Identity.InfraID, Cloud: &runnerCloud{Cloud: s.job.Cloud},
		Backend: s.backend.Name, DefaultBackend: backendKinds[0].name, OpenBackend: s.openBackend,
		Bootstrap:        &bootstrapView{session: s, readOnly: command == ""},
		ProvisionTimeout: s.timeouts.Provision, CollectTimeout: s.timeouts.Collect, DestroyTimeout: s.timeouts.Destroy,
		Log: s.log, Redact: s.secrets.String,
	}, err
}
