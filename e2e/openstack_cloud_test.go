//go:build e2e

package e2e

import (
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/lab/labtest"
	"provisioner/internal/sandbox/oscloud"
)

// Every test that injects a fault into OpenStack relies on this.
func TestOpenStackCatalogLeadsThroughTheFaultProxy(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cloud := labtest.NewCloud(t, oscloud.Options{})
	defer func() { noError(t, cloud.Close()) }()
	before, err := cloud.Snapshot(ctx)
	noError(t, err)

	auth, region, trust, err := clouds.Parse(clouds.WithLocations(cloud.CloudsFile()), clouds.WithCloudName(oscloud.Name))
	noError(t, err)
	provider, err := config.NewProviderClient(ctx, auth, config.WithTLSConfig(trust))
	noError(t, err)
	neutron, err := openstack.NewNetworkV2(provider, region)
	noError(t, err)
	create := func(name string) error { return networks.Create(ctx, neutron, networks.CreateOpts{Name: name}).Err }

	cloud.Faults().Inject(faults.Throttle, faults.Action("POST networks"), faults.Mentions("throttled"))
	cloud.Faults().Inject(faults.DropReply, faults.Action("POST networks"), faults.Mentions("dropped"))
	if err := create("throttled"); !gophercloud.ResponseCodeIs(err, http.StatusTooManyRequests) {
		t.Errorf("a throttled call returned %v", err)
	}
	if create("dropped") == nil {
		t.Error("a dropped reply arrived")
	}
	cloud.RevokeTokens()
	if err := create("revoked"); !gophercloud.ResponseCodeIs(err, http.StatusUnauthorized) {
		t.Errorf("a call with a revoked token returned %v", err)
	}

	after, err := cloud.Snapshot(ctx)
	noError(t, err)
	if d := sandbox.Compare(before, after); len(d.Added) != 1 || d.Added[0].Name != "dropped" || len(d.Removed)+len(d.Changed) > 0 {
		t.Errorf("want only the network whose reply was dropped, got:\n%s", d)
	}
}
