// Package openstack is the Cluster API backend's platform for OpenStack, on
// the project's own infrastructure provider.
package openstack

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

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
	state := &model.State{Machines: []model.Machine{}, Resources: []model.Resource{}}
	if cluster != nil {
		state.Resources = openstackprovider.Resources(decode[api.OpenStackCluster](cluster).Status.Resources)
	}
	for _, o := range machines {
		status := decode[api.OpenStackMachine](o).Status
		machine := model.Machine{Name: o.GetName(), Role: model.RoleControlPlane, ID: status.ServerID, Zone: status.FailureDomain, State: status.State}
		if machine.Name == p.job.Identity.InfraID+"-bootstrap" {
			machine.Role = model.RoleBootstrap
		}
		state.Machines = append(state.Machines, machine)
		state.Resources = append(state.Resources, openstackprovider.Resources(status.Resources)...)
		if machine.ID != "" {
			state.Resources = append(state.Resources, model.Resource{
				Kind: openstack.KindServer, ID: machine.ID, Name: machine.Name, Bootstrap: machine.Role == model.RoleBootstrap,
			})
		}
	}
	return state
}

func decode[T any](o *capi.Object) (typed T) {
	// The API server has checked it against the schema that T generated.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &typed)
	return typed
}
