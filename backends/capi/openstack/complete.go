package openstack

import (
	"context"

	"provisioner/backends/capi"
)

// BeforeCluster gives each run one new try at what the cloud failed to make.
// The controller itself deletes nothing that it was not told to.
func (p *platform) BeforeCluster(ctx context.Context, _ *capi.Object) error {
	return p.cloud().RemoveFailures(ctx)
}

func (*platform) BeforeMachines(context.Context, *capi.Object) error { return nil }

func (p *platform) AfterMachines(ctx context.Context, cluster *capi.Object, machines []*capi.Object) error {
	return p.cloud().RemoveDuplicates(ctx, p.Inventory(cluster, machines).Resources)
}
