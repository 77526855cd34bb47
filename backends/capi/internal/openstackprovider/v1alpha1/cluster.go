package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// OpenStackCluster is the network, security groups, VIP ports and server groups
// of a cluster. Deleting it removes all that carries the cluster's infra ID.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type OpenStackCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ClusterSpec `json:"spec"`
	// +optional
	Status ClusterStatus `json:"status,omitempty,omitzero"`
}

// Progress returns the part of the status that both kinds have.
func (c *OpenStackCluster) Progress() *Progress { return &c.Status.Progress }

// ClusterSpec is what to make.
type ClusterSpec struct {
	// InfraID marks all that is made, and is how it is found again.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="infraID cannot be changed"
	InfraID string `json:"infraID"`
	// IdentityRef names the credentials. Without it the controller's own serve.
	// +optional
	IdentityRef *IdentityRef `json:"identityRef,omitempty"`
	// Account, if set, is the only project and region that may be acted in.
	// +optional
	Account string `json:"account,omitempty"`

	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint"`
	Network              Network               `json:"network"`
	// ExternalNetworkID is the router's gateway and the source of floating IPs.
	// +optional
	ExternalNetworkID string `json:"externalNetworkID,omitempty"`
	// SearchDomain is handed to the machines by DHCP.
	// +optional
	SearchDomain string `json:"searchDomain,omitempty"`
	// +optional
	SecurityGroups []SecurityGroup `json:"securityGroups,omitempty"`
	// VIPPorts reserve addresses that any of the machines may hold.
	// +optional
	VIPPorts []VIPPort `json:"vipPorts,omitempty"`
	// +optional
	ServerGroups []ServerGroup `json:"serverGroups,omitempty"`
}

// IdentityRef names a Secret in the same namespace with the key clouds.yaml
// and, optionally, cacert, cert and key.
type IdentityRef struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// CloudName is the entry of clouds.yaml, by default "openstack".
	// +optional
	CloudName string `json:"cloudName,omitempty"`
}

// Network is the machines' network.
// +kubebuilder:validation:XValidation:rule="has(self.existing) != has(self.managed)",message="give one of existing and managed"
type Network struct {
	// +optional
	Existing *ExistingNetwork `json:"existing,omitempty"`
	// +optional
	Managed *ManagedNetwork `json:"managed,omitempty"`
}

// ExistingNetwork is used, and never tagged or deleted.
type ExistingNetwork struct {
	// +kubebuilder:validation:MinLength=1
	ID string `json:"id"`
	// +kubebuilder:validation:MinLength=1
	SubnetID string `json:"subnetID"`
}

// ManagedNetwork is a network to make, with one subnet.
type ManagedNetwork struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// +kubebuilder:validation:MinLength=1
	SubnetName string `json:"subnetName"`
	CIDR       string `json:"cidr"`
	// +optional
	PoolStart string `json:"poolStart,omitempty"`
	// +optional
	PoolEnd string `json:"poolEnd,omitempty"`
	// +optional
	Nameservers []string `json:"nameservers,omitempty"`
	// Router is the name of a router to the external network, if one is wanted.
	// +optional
	Router string `json:"router,omitempty"`
}

// VIPPort is a port that is bound to no server.
type VIPPort struct {
	// +kubebuilder:validation:MinLength=1
	Name          string `json:"name"`
	Address       string `json:"address"`
	SecurityGroup string `json:"securityGroup"`
	// FloatingIP exists already. It is attached, and never tagged or deleted.
	// +optional
	FloatingIP string `json:"floatingIP,omitempty"`
}

// ServerGroup places servers relative to each other.
type ServerGroup struct {
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// +kubebuilder:validation:Enum=affinity;anti-affinity;soft-affinity;soft-anti-affinity
	Policy string `json:"policy"`
}

// ClusterStatus is what exists.
type ClusterStatus struct {
	Progress `json:",inline"`
	// +optional
	NetworkID string `json:"networkID,omitempty"`
	// +optional
	SubnetID string `json:"subnetID,omitempty"`
	// SecurityGroupIDs holds the groups by name.
	// +optional
	SecurityGroupIDs map[string]string `json:"securityGroupIDs,omitempty"`
}

// OpenStackClusterList is a list of OpenStackClusters.
// +kubebuilder:object:root=true
type OpenStackClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []OpenStackCluster `json:"items"`
}
