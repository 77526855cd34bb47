package cluster_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/sandbox/sample"
)

var update = flag.Bool("update", false, "rewrite the golden descriptions")

const id = "demo-x7k2p"

func load(t testing.TB, options sample.Options) *assets.Assets {
	t.Helper()
	options.InfraID = id
	dir := t.TempDir()
	if _, err := sample.Write(dir, options); err != nil {
		t.Fatal(err)
	}
	a, err := assets.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func describe(t *testing.T, a *assets.Assets) *cluster.Description {
	t.Helper()
	d, err := cluster.Describe(a)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestGoldenDescriptions(t *testing.T) {
	for name, options := range map[string]sample.Options{
		"aws":       {Zones: []string{"us-east-1a", "us-east-1b"}},
		"aws-4.15":  {OldNames: true, Zones: []string{"us-east-1a"}, ControlPlanes: 1, Workers: new(0)},
		"openstack": {Platform: sample.OpenStack},
	} {
		t.Run(name, func(t *testing.T) {
			d := describe(t, load(t, options))
			if len(d.Problems) > 0 {
				t.Errorf("sound assets have problems: %v", d.Problems)
			}
			d.ClusterID = ""
			got, err := json.MarshalIndent(d, "", "  ")
			if err != nil {
				t.Fatal(err)
			}
			path := filepath.Join("../../testdata/golden/description", name+".json")
			if *update {
				if err := os.WriteFile(path, append(got, '\n'), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(want), string(got)+"\n"); diff != "" {
				t.Errorf("(-golden +got), rewrite with -update:\n%s", diff)
			}
		})
	}
}

func TestResourcesKeepTheirOrder(t *testing.T) {
	d := describe(t, load(t, sample.Options{}))
	for range 20 {
		if diff := cmp.Diff(d.Resources("capi"), d.Resources("capi")); diff != "" {
			t.Fatal(diff)
		}
	}
}
