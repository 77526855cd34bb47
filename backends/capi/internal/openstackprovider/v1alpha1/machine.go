package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// OpenStackMachine is a server of the same name, with the ports, volume,
// floating IP and security groups that are made for it alone.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type OpenStackMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec MachineSpec `json:"spec"`
	// +optional
	Status MachineStatus `json:"status,omitempty,omitzero"`
}

// Progress returns the part of the status that both kinds have.
func (m *OpenStackMachine) Progress() *Progress { return &m.Status.Progress }

// MachineSpec is what to make. A server that exists is never changed to fit it.
type MachineSpec struct {
	// ProviderID is set by the controller once the server has been built.
	// +optional
	ProviderID string `json:"providerID,omitempty"`
	// Flavor is a name or an ID.
	// +kubebuilder:validation:MinLength=1
	Flavor string `json:"flavor"`
	// Image is a name, and is looked up unless ImageID is set.
	// +kubebuilder:validation:MinLength=1
	Image string `json:"image"`
	// +optional
	ImageID string `json:"imageID,omitempty"`
	// PortName names the port on the cluster's network. It starts with the
	// machine's name, and defaults to it.
	// +optional
	PortName string `json:"portName,omitempty"`
	// ServerGroup is one of the cluster's. Its members are launched in turn.
	// +optional
	ServerGroup string `json:"serverGroup,omitempty"`
	// SecurityGroups are names of the cluster's groups, and of OwnSecurityGroups.
	// +optional
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// OwnSecurityGroups go with the machine. Their names start with its name.
	// +optional
	OwnSecurityGroups []SecurityGroup `json:"ownSecurityGroups,omitempty"`
	// +optional
	AdditionalSecurityGroupIDs []string `json:"additionalSecurityGroupIDs,omitempty"`
	// +optional
	AdditionalNetworkIDs []string `json:"additionalNetworkIDs,omitempty"`
	// FloatingIP asks for a new address on the cluster's external network.
	// +optional
	FloatingIP bool `json:"floatingIP,omitempty"`
	// +optional
	Metadata map[string]string `json:"metadata,omitempty"`
	// +optional
	ConfigDrive bool `json:"configDrive,omitempty"`
	// RootVolume replaces the flavor's disk.
	// +optional
	RootVolume *RootVolume `json:"rootVolume,omitempty"`
}

// RootVolume is a Cinder volume that is named as its server.
type RootVolume struct {
	// +kubebuilder:validation:Minimum=1
	SizeGiB int32 `json:"sizeGiB"`
	// +optional
	Type string `json:"type,omitempty"`
	// +optional
	Zone string `json:"zone,omitempty"`
}

// MachineStatus is what exists.
type MachineStatus struct {
	Progress `json:",inline"`
	// +optional
	ServerID string `json:"serverID,omitempty"`
	// State is the server's, in lower case.
	// +optional
	State string `json:"state,omitempty"`
	// FailureDomain is the zone that the server is in.
	// +optional
	FailureDomain string `json:"failureDomain,omitempty"`
	// +optional
	Addresses []clusterv1.MachineAddress `json:"addresses,omitempty"`
}

// OpenStackMachineList is a list of OpenStackMachines.
// +kubebuilder:object:root=true
type OpenStackMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OpenStackMachine `json:"items"`
}
