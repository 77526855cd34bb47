package openstackprovider

import (
	"cmp"
	"context"

	"github.com/samber/lo"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cluster"
	"provisioner/internal/sweep"
)

type clusterController struct{ *controller }

func (c *clusterController) register(m manager.Manager) error {
	infrastructureOf := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
		return referenced(o.GetNamespace(), o.(*clusterv1.Cluster).Spec.InfrastructureRef, api.ClusterKind)
	})
	return builder.ControllerManagedBy(m).
		For(&api.OpenStackCluster{}, builder.OnlyMetadata, builder.WithPredicates(instructionsChanged())).
		Watches(&clusterv1.Cluster{}, infrastructureOf, builder.WithPredicates(clusterChanged(clusterPaused))).
		Complete(c)
}

// Reconcile makes or removes one cluster's foundation.
func (c *clusterController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	o, owner := &api.OpenStackCluster{}, &clusterv1.Cluster{}
	found, err := c.read(ctx, request.Namespace, request.Name, o)
	if !found {
		c.logins.forget(request.NamespacedName)
		return reconcile.Result{}, err
	}
	if _, external := o.Annotations[clusterv1.ManagedByAnnotation]; external {
		return reconcile.Result{}, nil
	}
	owned, err := c.readOwner(ctx, o, clusterv1.ClusterKind, owner)
	if err != nil || (!owned && o.DeletionTimestamp.IsZero()) {
		return reconcile.Result{}, err
	}
	return c.advance(ctx, o, owner, steps{
		ensure: func(ctx context.Context) error { return c.ensure(ctx, o) },
		remove: func(ctx context.Context) error {
			cloud, err := c.logins.cloud(ctx, o)
			if err != nil {
				return err
			}
			_, err = cloud.Destroy(ctx, sweep.Policy{})
			return err
		},
	})
}

func (c *clusterController) ensure(ctx context.Context, o *api.OpenStackCluster) error {
	spec := o.Spec
	wanted := &cluster.OpenStack{
		Network: lo.FromPtr(cmp.Or(spec.Network.Managed, spec.Network.Existing)), ExternalNetworkID: spec.ExternalNetworkID,
		SecurityGroups: spec.SecurityGroups, VIPPorts: spec.VIPPorts, ServerGroups: spec.ServerGroups,
	}
	wanted.Network.Existing = spec.Network.Managed == nil
	cloud, err := c.logins.cloud(ctx, o)
	if err != nil {
		return err
	}
	made, err := cloud.EnsureFoundation(ctx, wanted)
	o.Status.Resources = recorded(o.Status.Resources, made.Resources, err)
	if err == nil {
		o.Status.NetworkID, o.Status.SubnetID, o.Status.SecurityGroupIDs = made.NetworkID, made.SubnetID, made.GroupIDs
	}
	return err
}
