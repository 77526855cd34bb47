package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"provisioner/backends/capi"
	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/cluster"
	"provisioner/internal/kube"
)

const apiPort = 6443

func (p *platform) Render() (*capi.Manifests, error) {
	d, kinds := p.job.Description, p.Kinds()
	var r renderer
	manifests := &capi.Manifests{}
	spec := clusterSpec(d)
	spec.Account, r.err = p.cloud().Account(context.Background()) // known since the login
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
		return capi.MachineManifest{Object: r.object(kinds.Machine, v.Name, &api.OpenStackMachine{Spec: spec}), FailureDomain: v.Zone}
	}
	o := d.OpenStack
	bootstrap := machineSpec(o.Bootstrap)
	bootstrap.OwnSecurityGroups, bootstrap.FloatingIP = groupSpecs(o.SecurityGroups, true), o.BootstrapFloatingIP != ""
	manifests.Bootstrap = machine(o.Bootstrap, bootstrap)
	for _, v := range o.ControlPlane {
		manifests.ControlPlane = append(manifests.ControlPlane, machine(v, machineSpec(v)))
	}
	return manifests, r.err
}

// renderer collects the errors of many conversions.
type renderer struct{ err error }

func (r *renderer) object(kind schema.GroupVersionKind, name string, typed any) *capi.Object {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("render %s %s: %w", kind.Kind, name, err))
	}
	delete(fields, "status")
	o := &capi.Object{Object: fields}
	o.SetGroupVersionKind(kind)
	o.SetName(name)
	return o
}

func clusterSpec(d *cluster.Description) api.ClusterSpec {
	o := d.OpenStack
	spec := api.ClusterSpec{
		InfraID: d.InfraID, SearchDomain: d.Domain, ExternalNetworkID: o.ExternalNetworkID,
		ControlPlaneEndpoint: clusterv1.APIEndpoint{Host: "api." + d.Domain, Port: apiPort},
		SecurityGroups:       groupSpecs(o.SecurityGroups, false),
	}
	if n := o.Network; n.Existing {
		spec.Network.Existing = &api.ExistingNetwork{ID: n.ID, SubnetID: n.SubnetID}
	} else {
		spec.Network.Managed = &api.ManagedNetwork{
			Name: n.Name, SubnetName: n.SubnetName, Router: n.Router, CIDR: n.CIDR.String(),
			PoolStart: optional(n.PoolStart), PoolEnd: optional(n.PoolEnd), Nameservers: texts(n.Nameservers),
		}
	}
	for _, vip := range o.VIPPorts {
		spec.VIPPorts = append(spec.VIPPorts, api.VIPPort{
			Name: vip.Name, Address: vip.Address.String(), SecurityGroup: vip.SecurityGroup, FloatingIP: optional(vip.FloatingIP),
		})
	}
	for _, group := range o.ServerGroups {
		spec.ServerGroups = append(spec.ServerGroups, api.ServerGroup(group))
	}
	return spec
}

// groupSpecs returns either the bootstrap machine's own groups or the others.
func groupSpecs(groups []cluster.SecurityGroup, bootstrap bool) []api.SecurityGroup {
	var specs []api.SecurityGroup
	for _, group := range groups {
		if group.Bootstrap != bootstrap {
			continue
		}
		spec := api.SecurityGroup{Name: group.Name}
		for _, r := range group.Rules {
			spec.Rules = append(spec.Rules, api.Rule{
				Description: r.Description, Protocol: r.Protocol, CIDRs: texts(r.CIDRs), Groups: r.Groups,
				FromPort: int32(r.FromPort), ToPort: int32(r.ToPort),
			})
		}
		specs = append(specs, spec)
	}
	return specs
}

func machineSpec(v cluster.Server) api.MachineSpec {
	spec := api.MachineSpec{
		Flavor: v.Flavor, Image: v.Image, ImageID: v.ImageID, PortName: v.PortName, ServerGroup: v.ServerGroup,
		SecurityGroups: v.SecurityGroups, AdditionalSecurityGroupIDs: v.ExtraGroupIDs, AdditionalNetworkIDs: v.ExtraNetworkIDs,
		Metadata: v.Metadata, ConfigDrive: v.ConfigDrive,
	}
	if root := v.RootVolume; root != nil {
		spec.RootVolume = &api.RootVolume{SizeGiB: int32(root.SizeGiB), Type: root.Type, Zone: root.Zone}
	}
	return spec
}

func optional(a netip.Addr) string {
	if !a.IsValid() {
		return ""
	}
	return a.String()
}

func texts[T fmt.Stringer](values []T) []string {
	var all []string
	for _, v := range values {
		all = append(all, v.String())
	}
	return all
}
