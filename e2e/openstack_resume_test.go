//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	computequotas "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/quotasets"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/lab"
	"provisioner/internal/sandbox/oscloud"
)

// One cluster meets, in turn, what only OpenStack brings: an application
// credential split over two files, a quota, kills between a create and its tag,
// tokens that expire, an administrator's view, and a stranger on its network.
func TestOpenStackCredentialsCrashesAndBystanders(t *testing.T) {
	t.Parallel()
	started, options := openStackOnVolumes(t)
	cloud := started.(*oscloud.Cloud)
	w := newWorld(t, cloud, "")
	before := w.snapshot()
	plain := w.newSite(sandbox.ClusterOptions{Options: options, Held: true})
	s := plain.withApplicationCredential(cloud)
	apply := []string{"apply", "--backend=capi", "--no-wait"}

	setCores := func(n int) {
		noError(t, computequotas.Update(t.Context(), cloud.Project.Admin.Compute, cloud.Project.ID, computequotas.UpdateOpts{Cores: &n}).Err)
	}
	setCores(8)
	w.wantNoMutation("apply over quota", func() { wantText(t, s.run(3, apply...).stderr, "quota cores", "uses 0 of 8") })
	setCores(160)

	s.killAfter([]faults.Match{faults.Action("POST networks")}, apply...)
	if untagged := w.snapshot().Names(oscloud.KindNetwork); !slices.Contains(untagged, s.InfraID+"-openshift") {
		t.Fatalf("the kill left the networks %q", untagged)
	}
	s.killAfter([]faults.Match{faults.Action("POST servers")}, apply...)
	// From here on, the cloud is the only record.
	noError(t, os.RemoveAll(filepath.Join(s.dir, ".provisioner", "backend")))
	// Only the provider reads a single group, and apply itself calls again after it.
	w.Cloud.Faults().Inject(faults.Before(func(faults.Call) { cloud.RevokeTokens() }), faults.Action("GET security-groups/ID"), faults.Nth(1))
	s.run(0, apply...)
	if !slices.ContainsFunc(w.Cloud.Faults().Calls(), func(c faults.Call) bool { return c.Status == http.StatusUnauthorized }) {
		t.Error("no token expired")
	}
	noError(t, s.Check(t.Context()))
	s.wantEachOnceAndTagged(sandbox.Compare(before, w.snapshot()).Added)

	token := s.bootstrapToken()
	wantTokenValid(t, cloud.Project, token, true)

	// An administrator's listings include another project's namesake.
	namesake, err := networks.Create(t.Context(), cloud.Project.Admin.Network,
		networks.CreateOpts{Name: s.InfraID + "-openshift", Description: "openshiftClusterID=" + s.InfraID}).Extract()
	noError(t, err)
	admin := plain.asAdministrator(cloud)
	network := s.idOf(w.snapshot(), oscloud.KindNetwork, "-openshift")
	stranger, err := ports.Create(t.Context(), cloud.Project.Network,
		ports.CreateOpts{NetworkID: network, DeviceOwner: "appliance", DeviceID: "firewall-1", SecurityGroups: &[]string{}}).Extract()
	noError(t, err)
	wantText(t, admin.run(1, "destroy").stderr, stranger.ID, "appliance firewall-1")
	wantTokenValid(t, cloud.Project, token, false)
	noError(t, ports.Delete(t.Context(), cloud.Project.Network, stranger.ID).ExtractErr())

	wantText(t, admin.run(0, "list", "--cloud", oscloud.Name).stdout, s.InfraID)
	admin.run(0, "destroy", "--infra-id", s.InfraID, "--cloud", oscloud.Name, "--yes")
	w.wantCloud(before, "after destroy")
	if err := networks.Delete(t.Context(), cloud.Project.Admin.Network, namesake.ID).ExtractErr(); err != nil {
		t.Errorf("another project's network did not survive: %v", err)
	}
}

func memberID(t *testing.T, project *lab.Project) string {
	t.Helper()
	user, err := project.Identity.GetAuthResult().(tokens.CreateResult).ExtractUser()
	noError(t, err)
	return user.ID
}

// withApplicationCredential keeps the secret in secure.yaml, and names the CA
// by a path that holds only from the folder of clouds.yaml.
func (s *site) withApplicationCredential(cloud *oscloud.Cloud) *site {
	t, dir := s.t, s.t.TempDir()
	credential, err := applicationcredentials.Create(t.Context(), cloud.Project.Identity, memberID(t, cloud.Project),
		applicationcredentials.CreateOpts{Name: "provisioner"}).Extract()
	noError(t, err)
	s.Canaries = append(s.Canaries, credential.Secret)
	ca, err := os.ReadFile(cloud.CAFile())
	noError(t, err)
	for name, content := range map[string]string{
		"ca.pem": string(ca),
		"clouds.yaml": fmt.Sprintf("clouds: {%s: {auth_type: v3applicationcredential, cacert: ca.pem, auth: {auth_url: %q, application_credential_id: %q}}}",
			oscloud.Name, cloud.URL(lab.Keystone), credential.ID),
		"secure.yaml": fmt.Sprintf("clouds: {%s: {auth: {application_credential_secret: %q}}}", oscloud.Name, credential.Secret),
	} {
		noError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return s.with("OS_CLIENT_CONFIG_FILE="+filepath.Join(dir, "clouds.yaml"), "OS_CLIENT_SECURE_FILE=",
		"OS_PROJECT_NAME=left-by-an-openrc", "OS_USERNAME=someone-else")
}

func (s *site) wantEachOnceAndTagged(made []sandbox.Resource) {
	s.t.Helper()
	seen := map[string]bool{}
	for _, r := range made {
		taggable := strings.HasPrefix(r.Name, s.InfraID) && !slices.Contains([]string{oscloud.KindRule, oscloud.KindVolume, oscloud.KindServerGroup}, r.Kind)
		if taggable && r.Tags["openshiftClusterID"] != s.InfraID {
			s.t.Errorf("%s is not tagged", r)
		}
		// The ports that Neutron makes for a router have no names of their own.
		key := r.Kind + " " + r.Name
		if seen[key] && strings.HasPrefix(r.Name, s.InfraID) {
			s.t.Errorf("%s was made twice", r)
		}
		seen[key] = true
	}
}

// asAdministrator logs in to the same project as a user of its own. The
// project's member must stay one: a snapshot holds all that the member sees.
func (s *site) asAdministrator(cloud *oscloud.Cloud) *site {
	t, project := s.t, cloud.Project
	keystone, password := project.Admin.Identity, rand.Text()
	user, err := users.Create(t.Context(), keystone, users.CreateOpts{Name: project.Name + "-admin", DomainID: lab.Domain, Password: password}).Extract()
	noError(t, err)
	t.Cleanup(func() { noError(t, users.Delete(context.Background(), keystone, user.ID).ExtractErr()) })
	pages, err := roles.List(keystone, roles.ListOpts{Name: "admin"}).AllPages(t.Context())
	noError(t, err)
	admin, err := roles.ExtractRoles(pages)
	noError(t, err)
	noError(t, roles.Assign(t.Context(), keystone, admin[0].ID, roles.AssignOpts{UserID: user.ID, ProjectID: project.ID}).ExtractErr())

	s.Canaries = append(s.Canaries, password)
	noClouds := filepath.Join(t.TempDir(), "clouds.yaml")
	noError(t, os.WriteFile(noClouds, nil, 0o600))
	return s.with("OS_CLIENT_CONFIG_FILE="+noClouds, "OS_AUTH_URL="+cloud.URL(lab.Keystone), "OS_CACERT="+cloud.CAFile(),
		"OS_USER_ID="+user.ID, "OS_PASSWORD="+password, "OS_PROJECT_ID="+project.ID)
}
