// Package openstack is the Cluster API backend's platform for OpenStack, on
// the project's own infrastructure provider.
package openstack

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"github.com/samber/lo"

	"provisioner/backends/capi"
	"provisioner/backends/capi/internal/openstackprovider"
	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cloud"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
	"provisioner/internal/redact"
	"provisioner/internal/tools"
)

const (
	// Name is the provider's name on a management plane.
	Name = "openstack"
	// Command is the subcommand with which this program becomes the controller.
	Command = "openstack-provider"
)

// Provider returns the infrastructure provider, which the provisioner executable
// is. Without a path, that is looked for as other tools are.
func Provider(store *tools.Store, executable string) (management.Provider, error) {
	found, err := store.Find(tools.Tool{Name: "provisioner", Path: executable})
	if err != nil {
		return management.Provider{}, model.Refuse("on OpenStack, Cluster API runs the provisioner executable "+
			"as its provider: %w; install it, or name it in the client's Executable", err)
	}
	return management.Provider{
		Name: Name, Version: api.Version, Binary: found.Path, Args: []string{Command}, Components: openstackprovider.Components(),
	}, nil
}

// RunController is what Command does. It returns once ctx ends.
func RunController(ctx context.Context, kubeconfig, healthAddress string, log *slog.Logger, secrets *redact.Set) error {
	return openstackprovider.Run(ctx, openstackprovider.Options{
		Kubeconfig: kubeconfig, HealthAddress: healthAddress, Getenv: os.Getenv, Log: log, Secrets: secrets,
	})
}

// openStackCloud is what the platform needs beyond what every cloud has.
type openStackCloud interface {
	cloud.Cloud
	SecretData() (map[string][]byte, error)
	RemoveFailures(context.Context) error
	RemoveDuplicates(ctx context.Context, kept []model.Resource) error
}

var _ openStackCloud = (*openstack.Cloud)(nil)

type platform struct {
	job        cloud.Job
	executable string
	// ownPlane is set once the backend asks for a controller to run. That one
	// gets the credentials in its environment, so none are stored in etcd.
	ownPlane atomic.Bool
}

// New returns the platform for a job whose cloud is OpenStack.
func New(job cloud.Job, executable string) capi.Platform {
	return &platform{job: job, executable: executable}
}

func (p *platform) cloud() openStackCloud { return p.job.Cloud.(openStackCloud) }

func (p *platform) Provider(_ context.Context, store *tools.Store) (management.Provider, error) {
	p.ownPlane.Store(true)
	return Provider(store, p.executable)
}

func (*platform) Kinds() capi.Kinds {
	return capi.Kinds{Provider: Name, Cluster: api.GroupVersion().WithKind(api.ClusterKind), Machine: api.GroupVersion().WithKind(api.MachineKind)}
}

func (*platform) Permanent(message string) bool { return strings.HasPrefix(message, api.FailedPrefix) }

func (p *platform) Inventory(cluster *capi.Object, machines []*capi.Object) *model.State {
	state := &model.State{}
	for _, o := range lo.Compact(append([]*capi.Object{cluster}, machines...)) {
		var status api.MachineStatus             // a cluster's has the resources too
		_ = convert(o.Object["status"], &status) // the API server has checked it
		state.Resources = append(state.Resources, status.Resources...)
		if name := o.GetName(); status.ServerID != "" {
			state.Resources = append(state.Resources, model.Resource{
				Kind: openstack.KindServer, ID: status.ServerID, Name: name, Bootstrap: name == p.job.Identity.InfraID+"-bootstrap",
			})
		}
	}
	return state
}
