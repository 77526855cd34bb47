package sample

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMachinesFollowTheInstallConfig(t *testing.T) {
	const masterTwo = "/opt/openshift/openshift/99_openshift-cluster-api_master-machines-2.yaml"
	for name, c := range map[string]struct {
		options Options
		want    []string
	}{
		"new names": {Options{}, []string{"id-subnet-private-us-east-1c", "id-controlplane", "id-ext", AMI}},
		"old names": {Options{OldNames: true, Zones: []string{"x", "y"}}, []string{"id-private-x", "id-master-sg"}},
		"copy":      {Options{ReleaseImage: AMI + ",us-west-2"}, []string{"id-ami-us-east-1"}},
		"overlay": {
			Options{RootVolume: &RootVolume{200, "gp2"}, InstallConfig: "platform: {aws: {defaultMachinePlatform: {type: c5.metal, rootVolume: {size: 1, iops: 7}}}}"},
			[]string{"c5.metal", "volumeSize: 200", "iops: 7"},
		},
		"openstack": {Options{Platform: OpenStack, OldNames: true}, []string{"name: id-nodes", "openshiftClusterID=id", "image: rhcos"}},
	} {
		c.options.InfraID = "id"
		cluster, err := Write(t.TempDir(), c.options)
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range c.want {
			if machine := string(cluster.BootstrapFiles[masterTwo]); !strings.Contains(machine, want) {
				t.Errorf("%s: the Machine lacks %q:\n%s", name, want, machine)
			}
		}
	}
}

func TestWriteLeavesAUsersAssetsAlone(t *testing.T) {
	dir, own := t.TempDir(), []byte("a real cluster's")
	path := filepath.Join(dir, "metadata.json")
	if err := os.WriteFile(path, own, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Write(dir, Options{}); err == nil || !strings.Contains(err.Error(), "metadata.json") {
		t.Errorf("got %v", err)
	}
	entries, _ := os.ReadDir(dir)
	if now, _ := os.ReadFile(path); !bytes.Equal(now, own) || len(entries) != 1 {
		t.Errorf("the directory now holds %v, and metadata.json %q", entries, now)
	}
}
