package client

import (
	"cmp"
	"context"
	"strings"

	"github.com/samber/lo"

	"provisioner/backends"
	"provisioner/backends/capi"
	"provisioner/backends/terraform"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/tools"
	"provisioner/stages"
)

func findBackend(name string) (*backendKind, error) {
	if kind, ok := lo.Find(backendKinds, func(k backendKind) bool { return k.name == name }); ok {
		return &kind, nil
	}
	names := lo.Map(backendKinds, func(k backendKind, _ int) string { return k.name })
	return nil, model.Refuse("the backend is %q, not %s", name, strings.Join(names, " or "))
}

// useBackend keeps the options, with the Name that they give or imply, if any.
func (s *session) useBackend(o BackendOptions) error {
	if _, err := findBackend(o.Name); err != nil && o.Name != "" {
		return err
	}
	for _, kind := range backendKinds {
		if flag := kind.ownFlag(o); flag != "" {
			if o.Name = cmp.Or(o.Name, kind.name); o.Name != kind.name {
				return model.Refuse("--%s is for the %s backend, not for %s", flag, kind.name, o.Name)
			}
		}
	}
	s.backend = o
	return nil
}

// effectiveBackend is the one asked for, else the recorded one, else the default.
func (s *session) effectiveBackend(journal *stages.Journal) string {
	if journal == nil || journal.Destroyed {
		journal = &stages.Journal{}
	}
	return cmp.Or(s.backend.Name, journal.Backend, backendKinds[0].name)
}

func (s *session) openBackend(name, dataDir string) (backends.Backend, error) {
	kind, err := findBackend(name)
	if err != nil {
		return nil, err
	}
	job := s.job
	job.DataDir = dataDir
	return kind.open(s, job)
}

func (s *session) openTerraform(job cloud.Job) (backends.Backend, error) {
	return terraform.New(job, s.platform.module, s.backend.Terraform)
}

func (s *session) exportTerraform(ctx context.Context, withSecrets bool) (map[string][]byte, error) {
	return terraform.Export(ctx, s.job, s.platform.module, withSecrets)
}

func (s *session) terraformTools(p *Platform) []tools.Tool {
	return terraform.Tools(cluster.Platform(p.Name), p.module, s.backend.Terraform, s.log)
}

func (s *session) openCAPI(job cloud.Job) (backends.Backend, error) {
	o := s.backend.CAPI
	if o.Identity != "" && o.Kubeconfig == "" {
		return nil, model.Refuse("--identity needs --management-kubeconfig: a plane of our own uses our credentials")
	}
	platform, err := s.platform.capi(job, o.Identity, s.Executable)
	if err != nil {
		return nil, err
	}
	return capi.New(job, platform, capi.Options{Programs: o.Programs, Kubeconfig: o.Kubeconfig, Timeout: s.timeouts.Controller}), nil
}

func (s *session) exportCAPI(ctx context.Context, withSecrets bool) (map[string][]byte, error) {
	platform, err := s.platform.capi(s.job, "", s.Executable)
	if err == nil && withSecrets {
		err = s.job.Cloud.Prepare(ctx, s.job.Description)
	}
	if err != nil {
		return nil, err
	}
	return capi.New(s.job, platform, capi.Options{}).Export(ctx, withSecrets)
}

func (s *session) capiTools(p *Platform) []tools.Tool {
	store := tools.NewStore(s.log)
	etcd, apiServer := management.Programs{}.Tools(store)
	core, coreManifests := management.Core().Tools(store)
	list := []tools.Tool{etcd, apiServer, core, coreManifests}
	if p.providerTools != nil {
		program, manifests := p.providerTools(store)
		list = append(list, program, manifests)
	}
	return list
}
