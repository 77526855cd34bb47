package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"provisioner/backends/capi"
	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cluster"
	"provisioner/internal/kube"
)

const apiPort = 6443

func (p *platform) Render() (*capi.Manifests, error) {
	d, o, kinds := p.job.Description, p.job.Description.OpenStack, p.Kinds()
	spec := api.ClusterSpec{
		InfraID: d.InfraID, SearchDomain: d.Domain, ExternalNetworkID: o.ExternalNetworkID,
		ControlPlaneEndpoint: clusterv1.APIEndpoint{Host: "api." + d.Domain, Port: apiPort},
		SecurityGroups:       groups(o, false), VIPPorts: o.VIPPorts, ServerGroups: o.ServerGroups,
	}
	if n := o.Network; n.Existing {
		spec.Network.Existing = &cluster.Network{ID: n.ID, SubnetID: n.SubnetID}
	} else {
		spec.Network.Managed = &n
	}
	var r renderer
	spec.Account, r.err = p.cloud().Account(context.Background()) // known since the login
	manifests := &capi.Manifests{}
	if !p.ownPlane.Load() {
		data, err := p.cloud().SecretData()
		if err != nil {
			return nil, err
		}
		spec.IdentityRef = &api.IdentityRef{Name: d.InfraID + "-cloud-config"}
		manifests.Secrets = append(manifests.Secrets, r.object(kube.Core("Secret"), spec.IdentityRef.Name, &corev1.Secret{Data: data}))
	}
	manifests.Cluster = r.object(kinds.Cluster, d.InfraID, &api.OpenStackCluster{Spec: spec})

	machine := func(v cluster.Server, spec api.MachineSpec) capi.MachineManifest {
		spec.Server = v
		spec.Name, spec.Zone = "", ""
		return capi.MachineManifest{Object: r.object(kinds.Machine, v.Name, &api.OpenStackMachine{Spec: spec}), FailureDomain: v.Zone}
	}
	manifests.Bootstrap = machine(o.Bootstrap, api.MachineSpec{OwnSecurityGroups: groups(o, true), FloatingIP: o.BootstrapFloatingIP != ""})
	for _, v := range o.ControlPlane {
		manifests.ControlPlane = append(manifests.ControlPlane, machine(v, api.MachineSpec{}))
	}
	return manifests, r.err
}

// groups returns either the bootstrap machine's own groups or the others.
func groups(o *cluster.OpenStack, bootstrap bool) []cluster.SecurityGroup {
	return lo.FilterMap(o.SecurityGroups, func(g cluster.SecurityGroup, _ int) (cluster.SecurityGroup, bool) {
		return cluster.SecurityGroup{Name: g.Name, Rules: g.Rules}, g.Bootstrap == bootstrap
	})
}

// renderer collects the errors of many conversions.
type renderer struct{ err error }

func (r *renderer) object(kind schema.GroupVersionKind, name string, typed any) *capi.Object {
	o := &capi.Object{}
	if err := convert(typed, &o.Object); err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("render %s %s: %w", kind.Kind, name, err))
	}
	o.SetGroupVersionKind(kind)
	o.SetName(name)
	return o
}

// convert goes through JSON, since Kubernetes' own converter cannot read an IP address.
func convert(from, to any) error {
	text, err := json.Marshal(from)
	return cmp.Or(err, json.Unmarshal(text, to))
}
