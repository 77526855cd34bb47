// Package v1alpha1 is the API of the OpenStack infrastructure provider. It
// follows Cluster API's v1beta2 contract.
//
// +kubebuilder:object:generate=true
// +groupName=infrastructure.provisioner.internal
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.20.1 object crd paths=. output:crd:dir=../crds

// The names of the API.
const (
	Group       = "infrastructure.provisioner.internal"
	Version     = "v1alpha1"
	ClusterKind = "OpenStackCluster"
	MachineKind = "OpenStackMachine"

	// Finalizer holds an object until what was made for it is gone.
	Finalizer = Group + "/cloud-resources"
	// FailedPrefix starts the message of a Ready condition that time cannot mend.
	FailedPrefix = "failed: "
)

// GroupVersion returns the API's group and version.
func GroupVersion() schema.GroupVersion { return schema.GroupVersion{Group: Group, Version: Version} }

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &OpenStackCluster{}, &OpenStackClusterList{}, &OpenStackMachine{}, &OpenStackMachineList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}

// Progress is the part of the status that both kinds have.
type Progress struct {
	// +optional
	Initialization Initialization `json:"initialization,omitempty,omitzero"`
	// Conditions are Ready, Paused and, for a machine, PartsReady.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Resources are what has been made in the cloud for this object.
	// +optional
	Resources []Resource `json:"resources,omitempty"`
}

// Initialization is what Cluster API waits for.
type Initialization struct {
	// Provisioned is never taken back.
	// +optional
	Provisioned bool `json:"provisioned,omitempty"`
}

// Resource is one thing in the cloud.
type Resource struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	Name string `json:"name"`
	// Bootstrap marks what goes with the bootstrap machine.
	// +optional
	Bootstrap bool `json:"bootstrap,omitempty"`
}

// SecurityGroup is a set of ingress rules. Egress is open, and rules that
// someone else adds are kept.
type SecurityGroup struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// +optional
	Rules []Rule `json:"rules,omitempty"`
}

// Rule admits traffic from each of its networks and groups.
type Rule struct {
	// +optional
	Description string `json:"description,omitempty"`
	// Protocol is tcp, udp, icmp or an IP protocol number.
	// +kubebuilder:validation:MinLength=1
	Protocol string `json:"protocol"`
	// +optional
	FromPort int32 `json:"fromPort,omitempty"`
	// +optional
	ToPort int32 `json:"toPort,omitempty"`
	// +optional
	CIDRs []string `json:"cidrs,omitempty"`
	// Groups are names of the cluster's own security groups.
	// +optional
	Groups []string `json:"groups,omitempty"`
}
