package management

import (
	"context"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/apimachinery/pkg/labels"

	"provisioner/internal/kube"
	"provisioner/internal/tools"
)

// CoreName is the name of Cluster API's own provider, which every plane has.
const CoreName = "core"

// componentsRevision changes with what Upstream.components keeps.
const componentsRevision = "1"

// Upstream is a provider whose program and manifests come from its Go module.
type Upstream struct {
	name, program string
	module        tools.Module
	args          []string
	// crds are the files of config/crd/bases that its controllers need.
	crds []string
	// labels are those that upstream adds to its CRDs with kustomize.
	labels labels.Set
}

// Core returns Cluster API's own provider.
func Core() Upstream {
	return Upstream{
		name: CoreName, program: "cluster-api", module: "sigs.k8s.io/cluster-api",
		args: []string{
			// The rate limit would add a second to each step of each object.
			"--feature-gates=MachinePool=false,ReconcilerRateLimiting=false",
			// Only one version of each kind is ever served.
			"--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
		},
		crds: []string{
			"cluster.x-k8s.io_clusters", "cluster.x-k8s.io_machines", "cluster.x-k8s.io_machinesets",
			"cluster.x-k8s.io_machinedeployments", "cluster.x-k8s.io_machinehealthchecks", "cluster.x-k8s.io_machinedrainrules",
			"addons.cluster.x-k8s.io_clusterresourcesets", "addons.cluster.x-k8s.io_clusterresourcesetbindings",
			"ipam.cluster.x-k8s.io_ipaddresses", "ipam.cluster.x-k8s.io_ipaddressclaims",
		},
	}
}

// AWS returns Cluster API's provider for AWS.
func AWS() Upstream {
	const group = "infrastructure.cluster.x-k8s.io_"
	return Upstream{
		name: "aws", program: "cluster-api-provider-aws", module: "sigs.k8s.io/cluster-api-provider-aws/v2",
		args: []string{
			"--feature-gates=BootstrapFormatIgnition=true,EKS=false,MachinePool=false,ExternalResourceGC=false,TagUnmanagedNetworkResources=false",
			// A worker is held for the minutes that gateways and load balancers take.
			"--awscluster-concurrency=32", "--awsmachine-concurrency=32",
			// The SDK's pauses between looks at a new load balancer grow to two minutes.
			// In so short a wait they stay at 15 seconds, and the controller then waits anew.
			"--max-wait-managed-resources=45s",
		},
		crds: []string{
			group + "awsclusters", group + "awsmachines", group + "awsmachinetemplates",
			group + "awsclustercontrolleridentities", group + "awsclusterroleidentities", group + "awsclusterstaticidentities",
		},
		labels: labels.Set{"cluster.x-k8s.io/v1beta1": "v1beta2"},
	}
}

// Tools returns the provider's program and its manifests.
func (u Upstream) Tools(store *tools.Store) (program, manifests tools.Tool) {
	return store.Program(u.program, u.module), u.module.FromSource(u.program+"-components.json", componentsRevision, u.components)
}

// Provider returns the provider, and first installs the tools that are missing.
func (u Upstream) Provider(ctx context.Context, store *tools.Store) (Provider, error) {
	program, manifests := u.Tools(store)
	binary, err := store.Ensure(ctx, program)
	if err != nil {
		return Provider{}, err
	}
	path, err := store.Ensure(ctx, manifests)
	if err != nil {
		return Provider{}, err
	}
	components, err := os.ReadFile(path)
	return Provider{
		Name: u.name, Version: program.Version, Binary: binary, Components: components,
		Args: append([]string{"--diagnostics-address=0"}, u.args...),
	}, err
}

// components keeps only each CRD's stored version, which needs no conversion
// webhook, and drops the descriptions, which are most of what a start parses.
func (u Upstream) components(source fs.FS) ([]byte, error) {
	files := []string{"config/webhook/manifests.yaml"}
	for _, crd := range u.crds {
		files = append(files, "config/crd/bases/"+crd+".yaml")
	}
	var all []*kube.Object
	for _, file := range files {
		text, err := fs.ReadFile(source, file)
		if err != nil {
			return nil, err
		}
		objects, err := kube.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, objects...)
	}
	for _, o := range all {
		for _, version := range kube.Items(o.Object, "spec", "versions") {
			if kube.Bool(version, "storage") {
				dropDescriptions(kube.Map(version, "schema", "openAPIV3Schema"))
				kube.Map(o.Object, "spec")["versions"] = []any{version}
				o.SetLabels(labels.Merge(o.GetLabels(), u.labels))
			}
		}
	}
	return kube.Stream(all)
}

func dropDescriptions(schema kube.Fields) {
	if schema == nil {
		return
	}
	delete(schema, "description")
	dropDescriptions(kube.Map(schema, "items"))
	dropDescriptions(kube.Map(schema, "additionalProperties"))
	for name := range kube.Map(schema, "properties") {
		dropDescriptions(kube.Map(schema, "properties", name))
	}
}

// Programs are the user's choices of the plane's own programs. Either may be "".
type Programs struct{ Etcd, APIServer string }

// Tools returns etcd and kube-apiserver.
func (p Programs) Tools(store *tools.Store) (etcd, apiServer tools.Tool) {
	return store.Envtest("etcd", p.Etcd), store.Envtest("kube-apiserver", p.APIServer)
}

// Ensure returns the programs' paths, and first installs those that are missing.
func (p Programs) Ensure(ctx context.Context, store *tools.Store) (found Programs, err error) {
	etcd, apiServer := p.Tools(store)
	if found.Etcd, err = store.Ensure(ctx, etcd); err == nil {
		found.APIServer, err = store.Ensure(ctx, apiServer)
	}
	return found, err
}
