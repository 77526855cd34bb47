package cluster_test

import (
	"encoding/json"
	"os"
	"testing"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
	"provisioner/internal/sandbox/sample"
)

// checkOutcome holds for any input: there is a usable description, or a reason.
func checkOutcome(t *testing.T, d *cluster.Description, err error) {
	if err != nil {
		if len(document.ProblemsOf(err).Of(document.Error)) == 0 {
			t.Fatalf("an error that names no place: %v", err)
		}
		return
	}
	if _, err := json.Marshal(d); err != nil || (d.AWS == nil) == (d.OpenStack == nil) || len(d.Resources("")) == 0 {
		t.Fatalf("%+v: %v", d, err)
	}
}

func FuzzInstallConfig(f *testing.F) {
	for _, platform := range []string{sample.AWS, sample.OpenStack} {
		seed, err := os.ReadFile("../../testdata/install-configs/" + platform + ".yaml")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
		for _, networks := range []string{"[{}]", "[{cidr: '::/0'}]", "[{cidr: 0.0.0.0/0}]", "[{cidr: 255.255.255.255/32}]"} {
			f.Add([]byte("networking: {machineNetwork: " + networks + "}\ncompute: [null, {replicas: -1}]\n" +
				"platform: {" + platform + ": {apiVIPs: [null, '::1'], defaultMachinePlatform: {zones: [a], rootVolume: {}}}}"))
		}
	}
	f.Add([]byte("a: &a {<<: *a}"))
	f.Add([]byte("platform: {aws: 1, openstack: []}\n? [x]\n: y"))
	f.Fuzz(func(t *testing.T, text []byte) {
		config, err := installconfig.Parse("f", text)
		if err != nil {
			checkOutcome(t, nil, err)
			return
		}
		if differences := installconfig.Differences(config, config); len(differences) > 0 {
			t.Fatalf("it differs from itself in %v", differences)
		}
		d, err := cluster.Preview(config)
		checkOutcome(t, d, err)
	})
}

func FuzzMachines(f *testing.F) {
	dirs := map[bool]string{}
	for openStack, platform := range map[bool]string{false: sample.AWS, true: sample.OpenStack} {
		a := load(f, sample.Options{Platform: platform})
		dirs[openStack] = a.Dir
		f.Add(openStack, a.Files[master1])
		f.Add(openStack, a.Files[workerSet])
		f.Add(openStack, []byte("{kind: List, items: [1, {kind: Machine, apiVersion: machine.openshift.io/v1beta1}]}"))
	}
	f.Fuzz(func(t *testing.T, openStack bool, manifest []byte) {
		a, err := assets.Load(dirs[openStack])
		if err != nil {
			t.Fatal(err)
		}
		a.Files[master1] = manifest
		d, err := cluster.Describe(a)
		checkOutcome(t, d, err)
	})
}
