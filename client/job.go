package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
)

// loadAll reads the whole asset directory and opens the cluster's cloud.
func (s *session) loadAll(ctx context.Context, dir string) error {
	if err := s.useDir(dir); err != nil {
		return err
	}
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
	s.job.Identity, err = readIdentity(s.dir)
	return err
}

func readIdentity(dir string) (cluster.Identity, error) {
	identity, err := cluster.ReadIdentity(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; pass --dir the cluster's asset directory. If that is lost, `provisioner list` finds the cluster by its tags", err)
	}
	return identity, model.AsConfigError(err)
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
	opened, err := s.platform.open(ctx, s.job.Identity, s.log, s.secrets)
	if err != nil {
		return model.AsConfigError(err)
	}
	s.closers = append(s.closers, opened)
	s.job.Cloud, s.job.Log, s.job.Secrets = opened, s.log, s.secrets
	s.job.DataDir = workdir.Path(s.dir, workdir.Backend)
	return nil
}

func (p Place) platform() (*Platform, error) {
	if p.Name == "" {
		return nil, model.Refuse("give either %s", listPlatforms(", or ", func(p Platform) string { return "--" + p.PlaceFlag + ", for " + p.Title }))
	}
	return findPlatform(p.Platform)
}

func findPlatform(name string) (*Platform, error) {
	for _, p := range platforms {
		if p.Name == name {
			return &p, nil
		}
	}
	return nil, model.Refuse("the platform is %q, not %s", name, platformNames(" or "))
}

func platformNames(separator string) string {
	return listPlatforms(separator, func(p Platform) string { return p.Name })
}

func listPlatforms(separator string, describe func(Platform) string) string {
	var words []string
	for _, p := range platforms {
		words = append(words, describe(p))
	}
	return strings.Join(words, separator)
}
