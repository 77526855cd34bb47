//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/backends"
	"provisioner/internal/cluster"
	"provisioner/internal/openstack"
	"provisioner/internal/redact"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/lab"
	"provisioner/internal/sandbox/oscloud"
	"provisioner/internal/shim"
	"provisioner/internal/sweep"
)

// These tests call the OpenStack package itself, which costs no apply.

const directInfraID = "direct-x7k2p"

func logInDirectly(t *testing.T, cloud *oscloud.Cloud, login map[string]string) *openstack.Cloud {
	t.Helper()
	env := map[string]string{"OS_AUTH_URL": cloud.URL(lab.Keystone), "OS_CACERT": cloud.CAFile()}
	maps.Copy(env, login)
	credentials, err := openstack.CredentialsFromVariables(func(name string) string { return env[name] })
	noError(t, err)
	session, err := openstack.Login(t.Context(), credentials, slog.New(slog.NewTextHandler(t.Output(), nil)), &redact.Set{})
	noError(t, err)
	c, err := session.Cluster(directInfraID)
	noError(t, err)
	return c
}

func passwordLogin(t *testing.T, project *lab.Project) map[string]string {
	return map[string]string{"OS_USER_ID": memberID(t, project), "OS_PASSWORD": project.Password, "OS_PROJECT_ID": project.ID}
}

func wantTokenValid(t *testing.T, project *lab.Project, token string, want bool) {
	t.Helper()
	if token == "" {
		t.Fatal("there is no token")
	}
	valid, err := tokens.Validate(t.Context(), project.Admin.Identity, token)
	if noError(t, err); valid != want {
		t.Errorf("Keystone takes the token: %t, want %t", valid, want)
	}
}

// bootstrapToken is the one in Nova's user data.
func (s *site) bootstrapToken() string {
	s.t.Helper()
	userData, err := s.Cloud.(*oscloud.Cloud).UserData(s.t.Context(), sandbox.BootstrapName(s.Cluster.Cluster))
	noError(s.t, err)
	return shim.Header(userData, "X-Auth-Token")
}

func TestOpenStackRevokesTheBootstrapTokenOfEachKindOfLogin(t *testing.T) {
	t.Parallel()
	cloud := startOpenStack(t)
	defer func() { noError(t, cloud.Close()) }()
	ctx, project := t.Context(), cloud.Project
	credential, err := applicationcredentials.Create(ctx, project.Identity, memberID(t, project), applicationcredentials.CreateOpts{Name: "ci"}).Extract()
	noError(t, err)
	operators := project.Identity.Token()

	for _, login := range []map[string]string{
		passwordLogin(t, project),
		{"OS_APPLICATION_CREDENTIAL_ID": credential.ID, "OS_APPLICATION_CREDENTIAL_SECRET": credential.Secret},
		{"OS_TOKEN": operators},
	} {
		t.Log(slices.Sorted(maps.Keys(login)))
		var issued []string
		for range 2 {
			description := &cluster.Description{Identity: cluster.Identity{InfraID: directInfraID, Platform: cluster.PlatformOpenStack}}
			userData, err := logInDirectly(t, cloud, login).StageBootstrap(ctx, description, []byte("{}"))
			noError(t, err)
			issued = append(issued, shim.Header(userData, "X-Auth-Token"))
			wantTokenValid(t, project, issued[len(issued)-1], true)
		}
		noError(t, logInDirectly(t, cloud, login).RevokeBootstrapAccess(ctx))
		for _, token := range issued {
			wantTokenValid(t, project, token, false)
		}
		wantTokenValid(t, project, operators, true)
	}
	page, err := applicationcredentials.List(project.Identity, memberID(t, project), nil).AllPages(ctx)
	noError(t, err)
	left, err := applicationcredentials.ExtractApplicationCredentials(page)
	if noError(t, err); len(left) != 1 || left[0].ID != credential.ID {
		t.Errorf("the application credentials are %v, want only the user's own", left)
	}
}

func awaitOpenStack(t *testing.T, want string, status func() (string, error)) {
	t.Helper()
	_, err := backoff.Retry(t.Context(), func() (string, error) {
		got, err := status()
		if err == nil && got != want {
			err = fmt.Errorf("it is %s, want %s", got, want)
		}
		return got, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(5*time.Minute))
	noError(t, err)
}

func TestOpenStackTellsMachinesDisksFromTheirCopies(t *testing.T) {
	t.Parallel()
	cloud := startOpenStack(t)
	defer func() { noError(t, cloud.Close()) }()
	ctx, project := t.Context(), cloud.Project
	const tag = "openshiftClusterID=" + directInfraID
	ours := map[string]string{"openshiftClusterID": directInfraID}
	makeVolume := func(opts volumes.CreateOpts) string {
		opts.Size, opts.Description = 1, tag
		made, err := volumes.Create(ctx, project.Volume, opts, nil).Extract()
		noError(t, err)
		awaitOpenStack(t, "available", func() (string, error) {
			now, err := volumes.Get(ctx, project.Volume, made.ID).Extract()
			return now.Status, err
		})
		return made.ID
	}
	page, err := images.List(project.Image, images.ListOpts{Name: lab.Image}).AllPages(ctx)
	noError(t, err)
	base, err := images.ExtractImages(page)
	noError(t, err)
	page, err = flavors.ListDetail(project.Compute, nil).AllPages(ctx)
	noError(t, err)
	sizes, err := flavors.ExtractFlavors(page)
	noError(t, err)

	root := makeVolume(volumes.CreateOpts{Name: directInfraID + "-master-0", Metadata: ours, ImageID: base[0].ID})
	makeVolume(volumes.CreateOpts{Name: directInfraID + "-master-1", Metadata: ours, ImageID: base[0].ID}) // its server never came
	backup, err := snapshots.Create(ctx, project.Volume, snapshots.CreateOpts{VolumeID: root, Metadata: ours}).Extract()
	noError(t, err)
	awaitOpenStack(t, "available", func() (string, error) {
		now, err := snapshots.Get(ctx, project.Volume, backup.ID).Extract()
		return now.Status, err
	})
	restored := makeVolume(volumes.CreateOpts{Name: directInfraID + "-master-0", Metadata: ours, SnapshotID: backup.ID})
	shared := makeVolume(volumes.CreateOpts{Metadata: map[string]string{
		"openshiftClusterID": directInfraID, "cinder.csi.openstack.org/cluster": "other-abcde",
	}})
	var disks []servers.BlockDevice
	for i, id := range []string{root, shared} {
		disks = append(disks, servers.BlockDevice{
			UUID: id, BootIndex: -i, SourceType: servers.SourceVolume, DestinationType: servers.DestinationVolume, DeleteOnTermination: true,
		})
	}
	server, err := servers.Create(ctx, project.Compute, servers.CreateOpts{
		Name: directInfraID + "-master-0", Metadata: ours, Networks: "none", BlockDevice: disks,
		FlavorRef: sizes[slices.IndexFunc(sizes, func(f flavors.Flavor) bool { return f.Name == lab.Flavor })].ID,
	}, nil).Extract()
	noError(t, err)
	awaitOpenStack(t, "ACTIVE", func() (string, error) {
		now, err := servers.Get(ctx, project.Compute, server.ID).Extract()
		if err != nil {
			return "", err
		}
		return now.Status, nil
	})

	c := logInDirectly(t, cloud, passwordLogin(t, project))
	noError(t, servers.Lock(ctx, project.Compute, server.ID).ExtractErr())
	listing, err := c.Observe(ctx, sweep.Full)
	noError(t, err)
	wantText(t, listing.Machines[0].Protection, "server unlock "+server.ID)
	noError(t, servers.Unlock(ctx, project.Compute, server.ID).ExtractErr())

	destroy := func(policy sweep.Policy, want ...string) {
		t.Helper()
		limited, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		state, err := c.Destroy(limited, policy)
		noError(t, err)
		if len(state.Kept) != len(want) || slices.ContainsFunc(state.Kept, func(k backends.Kept) bool { return !slices.Contains(want, k.ID) }) {
			t.Errorf("kept %v, want %v", state.Kept, want)
		}
	}
	destroy(sweep.Policy{}, root, backup.ID, restored, shared)
	destroy(sweep.Policy{IncludeData: true}, shared)
}

func TestTerraformLeavesABootstrapDiskThatASnapshotNeeds(t *testing.T) {
	t.Parallel()
	cloud, options := openStackOnVolumes(t)
	w := newWorld(t, cloud, "")
	before := w.snapshot()
	s := w.newSite(sandbox.ClusterOptions{Options: options, Held: true})
	s.run(0, "apply", "--backend=terraform", "--no-wait")
	cinder, root := s.project().Volume, s.idOf(w.snapshot(), oscloud.KindVolume, "-bootstrap")
	backup, err := snapshots.Create(t.Context(), cinder, snapshots.CreateOpts{VolumeID: root, Force: true}).Extract()
	noError(t, err)
	status := func() (string, error) {
		now, err := snapshots.Get(t.Context(), cinder, backup.ID).Extract()
		if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			return "gone", nil
		} else if err != nil {
			return "", err
		}
		return now.Status, nil
	}
	awaitOpenStack(t, "available", status)

	wantText(t, s.run(0, "destroy", "bootstrap", "--force").stderr, "keeping volume "+s.InfraID+"-bootstrap", backup.ID)
	if left := w.snapshot().Names(sandbox.KindMachine); !slices.Equal(left, []string{s.InfraID + "-master-0"}) {
		t.Errorf("the servers are %q", left)
	}

	noError(t, snapshots.Delete(t.Context(), cinder, backup.ID).ExtractErr())
	awaitOpenStack(t, "gone", status)
	s.run(0, "destroy")
	w.wantCloud(before, "after destroy")
}
