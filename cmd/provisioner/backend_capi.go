package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/backends/capi"
	capiaws "provisioner/backends/capi/aws"
	capiopenstack "provisioner/backends/capi/openstack"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/management"
)

func capiFlags() []cli.Flag {
	return append([]cli.Flag{
		&cli.StringFlag{Name: "management-kubeconfig", TakesFile: true,
			Usage: "capi: use the management cluster of this `FILE`"},
		&cli.StringFlag{Name: "identity",
			Usage: "capi: its AWS controllers log in by `KIND/NAME`:\nrole/NAME, static/NAME or controller/default"},
		timeoutFlag("controller-timeout", capi.DefaultTimeout, "each wait for Cluster API's controllers"),
	}, planeProgramFlags()...)
}

func planeProgramFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "etcd", Usage: "the `PROGRAM` to run as etcd", TakesFile: true},
		&cli.StringFlag{Name: "kube-apiserver", Usage: "the `PROGRAM` to run as kube-apiserver", TakesFile: true},
	}
}

func (s *session) planePrograms() management.Programs {
	return management.Programs{Etcd: s.cli.String("etcd"), APIServer: s.cli.String("kube-apiserver")}
}

func newCAPIBackend(s *session, job cloud.Job) (backends.Backend, error) {
	options := capi.Options{
		Programs: s.planePrograms(), Kubeconfig: s.cli.String("management-kubeconfig"), Timeout: s.cli.Duration("controller-timeout"),
	}
	// An unset variable in a script must not start a plane of our own.
	if s.cli.IsSet("management-kubeconfig") && options.Kubeconfig == "" {
		return nil, configError(errors.New("--management-kubeconfig is empty"))
	}
	identity := s.cli.String("identity")
	if identity != "" && options.Kubeconfig == "" {
		return nil, configError(errors.New("--identity needs --management-kubeconfig: a plane of our own uses our credentials"))
	}
	platform, err := capiPlatform(job, identity)
	if err != nil {
		return nil, configError(err)
	}
	return capi.New(job, platform, options), nil
}

func capiPlatform(job cloud.Job, identity string) (capi.Platform, error) {
	if job.Identity.Platform == cluster.PlatformOpenStack {
		if identity != "" {
			return nil, errors.New("--identity is for AWS: the OpenStack provider is given our own credentials")
		}
		return capiopenstack.New(job), nil
	}
	parsed, err := capiaws.ParseIdentity(identity)
	return capiaws.New(job, parsed), err
}

// exportCAPI returns files by relative path, for a resolved description. Without
// secrets it only reads the cloud.
func exportCAPI(ctx context.Context, job cloud.Job, withSecrets bool) (map[string][]byte, error) {
	platform, err := capiPlatform(job, "")
	if err != nil {
		return nil, err
	}
	if withSecrets {
		if err := job.Cloud.Prepare(ctx, job.Description); err != nil {
			return nil, err
		}
	}
	return capi.New(job, platform, capi.Options{}).Export(ctx, withSecrets)
}
