package openstack

import (
	"context"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"provisioner/backends/capi"
	"provisioner/internal/assets"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/sandbox/sample"
	"provisioner/internal/tools"
)

var update = flag.Bool("update", false, "rewrite the golden files")

type loggedIn struct{ openStackCloud }

func (loggedIn) Account(context.Context) (string, error) {
	return "OpenStack project p in region r", nil
}

func (loggedIn) SecretData() (map[string][]byte, error) {
	return map[string][]byte{"clouds.yaml": []byte("clouds: {}")}, nil
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func samplePlatform(t *testing.T) capi.Platform {
	t.Helper()
	dir := t.TempDir()
	_, err := sample.Write(dir, sample.Options{
		Platform: sample.OpenStack, InfraID: "demo-x7k2p", ControlPlanes: 1, Zones: []string{"az1"},
		RootVolume:    &sample.RootVolume{SizeGiB: 30, Type: "fast"},
		InstallConfig: "platform: {openstack: {externalNetwork: public, apiFloatingIP: 192.0.2.10, externalDNS: [192.0.2.53], clusterOSImage: rhcos}}",
	})
	noError(t, err)
	loaded, err := assets.Load(dir)
	noError(t, err)
	d, err := cluster.Describe(loaded)
	noError(t, err)
	d.OpenStack.ExternalNetworkID = "public-id"
	// The rules are the description's to test. One of each group shows the form.
	for i, group := range d.OpenStack.SecurityGroups {
		d.OpenStack.SecurityGroups[i].Rules = group.Rules[len(group.Rules)-1:]
	}
	return New(cloud.Job{Identity: d.Identity, Description: d, Cloud: loggedIn{}}, os.Args[0])
}

func TestRenderForASharedPlane(t *testing.T) {
	manifests, err := samplePlatform(t).Render()
	noError(t, err)
	var documents []string
	for _, o := range append(manifests.Secrets, manifests.Cluster, manifests.Bootstrap.Object, manifests.ControlPlane[0].Object) {
		text, err := yaml.Marshal(o.Object)
		noError(t, err)
		documents = append(documents, string(text))
	}
	const golden = "../../../testdata/golden/capi-openstack/manifests.yaml"
	got := strings.Join(documents, "---\n")
	if *update {
		noError(t, os.WriteFile(golden, []byte(got), 0o600))
	}
	want, err := os.ReadFile(golden)
	noError(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Error(diff)
	}
	if zone := manifests.ControlPlane[0].FailureDomain; zone != "az1" {
		t.Errorf("the failure domain is %q", zone)
	}
}

func TestAPlaneOfOurOwnStoresNoCredentials(t *testing.T) {
	p := samplePlatform(t)
	_, err := p.Provider(t.Context(), &tools.Store{})
	noError(t, err)
	manifests, err := p.Render()
	noError(t, err)
	if _, named := manifests.Cluster.Object["spec"].(map[string]any)["identityRef"]; named || len(manifests.Secrets) > 0 {
		t.Errorf("identityRef: %t, Secrets: %d", named, len(manifests.Secrets))
	}
}
