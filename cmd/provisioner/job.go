package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

const (
	backendTerraform = "terraform"
	backendCAPI      = "capi"
)

// loadJob reads the whole asset directory and opens the cluster's cloud.
func (s *session) loadJob(ctx context.Context) (cloud.Job, error) {
	job, err := s.readAssets()
	if err != nil {
		return job, err
	}
	return s.withCloud(ctx, job)
}

// loadTeardownJob needs only metadata.json, and reads the rest if it is there.
func (s *session) loadTeardownJob(ctx context.Context) (cloud.Job, error) {
	job, err := s.readAssets()
	if err != nil {
		s.secrets.Add(assets.ReadSecrets(s.dir)...)
		s.log.Debug("going on with metadata.json alone: " + err.Error())
		if job.Identity, err = s.readIdentity(); err != nil {
			return job, err
		}
	}
	return s.withCloud(ctx, job)
}

// readIdentity reads metadata.json alone.
func (s *session) readIdentity() (cluster.Identity, error) {
	identity, err := cluster.ReadIdentity(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; pass --dir the cluster's asset directory. If that is lost, `provisioner list` finds the cluster by its tags", err)
	}
	return identity, configError(err)
}

// readAssets makes a job without a cloud, and sends nothing.
func (s *session) readAssets() (cloud.Job, error) {
	loaded, err := assets.Load(s.dir)
	if err != nil {
		return cloud.Job{}, configError(err)
	}
	s.secrets.Add(loaded.Secrets()...)
	description, err := cluster.Describe(loaded)
	if err != nil {
		return cloud.Job{}, configError(err)
	}
	return cloud.Job{Identity: description.Identity, Assets: loaded, Description: description}, nil
}

// withCloud completes a job that has its Identity. The session closes the cloud.
func (s *session) withCloud(ctx context.Context, job cloud.Job) (cloud.Job, error) {
	open := openAWS
	if job.Identity.Platform == cluster.PlatformOpenStack {
		open = openOpenStack
	}
	opened, err := open(ctx, s, job.Identity)
	if err != nil {
		return job, configError(err)
	}
	s.closers = append(s.closers, opened)
	job.Cloud, job.Log, job.Secrets = opened, s.log, s.secrets
	job.DataDir = workdir.Path(s.dir, workdir.Backend)
	return job, nil
}

func backendFlag() cli.Flag {
	return &cli.StringFlag{Name: "backend", Usage: "`NAME`: terraform or capi", DefaultText: "the recorded one, else terraform"}
}

// backendFlags are taken by every command that may run a backend.
func backendFlags() []cli.Flag {
	return slices.Concat([]cli.Flag{backendFlag()}, terraformFlags(), capiFlags())
}

// requestedBackend is the one that the flags name or imply, or else empty.
func (s *session) requestedBackend() (string, error) {
	name := s.cli.String("backend")
	if name != "" && name != backendTerraform && name != backendCAPI {
		return "", configError(fmt.Errorf("--backend is %q, not %s or %s", name, backendTerraform, backendCAPI))
	}
	for _, only := range []struct{ flag, backend string }{
		{"state-backend", backendTerraform}, {"state-config", backendTerraform},
		{"management-kubeconfig", backendCAPI}, {"identity", backendCAPI},
	} {
		if !slices.Contains(s.cli.LocalFlagNames(), only.flag) {
			continue
		}
		if name != "" && name != only.backend {
			return "", configError(fmt.Errorf("--%s is for the %s backend, not for %s", only.flag, only.backend, name))
		}
		name = only.backend
	}
	return name, nil
}

// newRunner wires a job to the runner.
func (s *session) newRunner(job cloud.Job) (*stages.Runner, error) {
	backend, err := s.requestedBackend()
	if err != nil {
		return nil, err
	}
	return &stages.Runner{
		Dir: s.dir, InfraID: job.Identity.InfraID, Cloud: &runnerCloud{Cloud: job.Cloud},
		Backend: backend, DefaultBackend: backendTerraform,
		OpenBackend: func(name, dataDir string) (backends.Backend, error) {
			job.DataDir = dataDir
			return s.openBackend(name, job)
		},
		Bootstrap:        &bootstrapView{session: s, job: job},
		ProvisionTimeout: s.cli.Duration("provision-timeout"),
		CollectTimeout:   s.cli.Duration("collect-timeout"),
		DestroyTimeout:   s.cli.Duration("destroy-timeout"),
		Log:              s.log, Redact: s.secrets.String,
	}, nil
}

func (s *session) openBackend(name string, job cloud.Job) (backends.Backend, error) {
	switch name {
	case backendTerraform:
		return newTerraformBackend(s, job)
	case backendCAPI:
		return newCAPIBackend(s, job)
	}
	return nil, configError(fmt.Errorf("the journal names the backend %q, which this provisioner does not have", name))
}
