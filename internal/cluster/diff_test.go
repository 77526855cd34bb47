package cluster_test

import (
	"strings"
	"testing"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
)

func TestDiff(t *testing.T) {
	type wanted = []cluster.Resource
	type found = []model.Resource
	perZone := func(kind string) wanted {
		return wanted{{Kind: kind, For: "a"}, {Kind: kind, For: "b"}, {Kind: kind, For: "c"}}
	}
	master := wanted{
		{Kind: "instance", Name: "id-master-0", ControlPlane: "id-master-0"},
		{Kind: "volume", For: "id-master-0", ControlPlane: "id-master-0"},
		{Kind: "port", Name: "id-master-0-0", ControlPlane: "id-master-0"},
	}
	machine := func(name string) model.State {
		return model.State{
			Machines:  []model.Machine{{Name: name, Role: model.RoleControlPlane}},
			Resources: found{{Kind: "instance", Name: name, ID: "i"}, {Kind: "volume", For: name, ID: "v"}, {Kind: "port", Name: name + "-0", ID: "p"}},
		}
	}
	for name, c := range map[string]struct {
		wanted wanted
		found  model.State
		want   string
	}{
		"a gateway counts in its own zone": {
			perZone("nat"), model.State{Resources: found{{Kind: "nat", For: "c", ID: "1"}}}, "missing missing present:1",
		},
		"an idle address fills a free place": {
			perZone("ip"), model.State{Resources: found{{Kind: "ip", ID: "1"}, {Kind: "ip", For: "a", ID: "2"}}}, "present:2 present:1 missing",
		},
		"records of one name are told by their zone": {
			wanted{{Kind: "record", Name: "api", For: "public"}, {Kind: "record", Name: "api", For: "private"}},
			model.State{Resources: found{{Kind: "record", Name: "api", For: "private", ID: "1"}}}, "missing present:1",
		},
		"a duplicate is extra": {
			wanted{{Kind: "vpc", Name: "v"}},
			model.State{Resources: found{{Kind: "vpc", Name: "v", ID: "1"}, {Kind: "vpc", Name: "v", ID: "2"}}}, "present:1 extra:2",
		},
		"what the cluster made fills no place": {
			wanted{{Kind: "target-group"}}, model.State{Resources: found{{Kind: "target-group", ID: "1", ByCluster: true}}}, "missing added:1",
		},
		"the user's own is neither missing nor extra": {
			wanted{{Kind: "subnet", Name: "s", Existing: true}}, model.State{Resources: found{{Kind: "subnet", ID: "s", Shared: true}}}, "existing",
		},
		"a denied kind is not missing": {
			wanted{{Kind: "role", Name: "a"}, {Kind: "role", Name: "b"}, {Kind: "vpc"}},
			model.State{Resources: found{{Kind: "role", Name: "b", ID: "1"}}, Unseen: []model.Unseen{{Kind: "role"}}}, "unseen present:1 missing",
		},
		"a machine as it was built":     {master, machine("id-master-0"), "present:i present:v present:p"},
		"a replaced machine":            {master, machine("id-master-x7k2p-0"), "replaced:i replaced:v replaced:p"},
		"another machine's replacement": {master, machine("id-master-x7k2p-1"), "missing missing missing extra:i extra:v extra:p"},
	} {
		var got []string
		for _, d := range cluster.Diff(c.wanted, &c.found) {
			got = append(got, strings.TrimSuffix(string(d.Status)+":"+d.Found.ID, ":"))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}
