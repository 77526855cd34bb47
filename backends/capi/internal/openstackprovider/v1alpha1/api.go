// Package v1alpha1 is the API of the OpenStack infrastructure provider. It
// follows Cluster API's v1beta2 contract. The specs are made of the cluster
// description's own types, and the CRDs in ../crds say what each field may hold.
package v1alpha1

import (
	"encoding/json"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
)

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

func GroupVersion() schema.GroupVersion { return schema.GroupVersion{Group: Group, Version: Version} }

// OpenStackCluster is the network, security groups, VIP ports and server groups
// of a cluster. Deleting it removes all that carries the cluster's infra ID.
type OpenStackCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ClusterSpec   `json:"spec"`
	Status ClusterStatus `json:"status,omitzero"`
}

type ClusterSpec struct {
	// InfraID marks all that is made, and is how it is found again.
	InfraID string `json:"infraID"`
	// IdentityRef names the credentials. Without it the controller's own serve.
	IdentityRef *IdentityRef `json:"identityRef,omitempty"`
	// Account, if set, is the only project and region that may be acted in.
	Account string `json:"account,omitempty"`

	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint"`
	Network              Network               `json:"network"`
	// ExternalNetworkID is the router's gateway and the source of floating IPs.
	ExternalNetworkID string `json:"externalNetworkID,omitempty"`
	// SearchDomain is handed to the machines by DHCP.
	SearchDomain   string                  `json:"searchDomain,omitempty"`
	SecurityGroups []cluster.SecurityGroup `json:"securityGroups,omitempty"`
	VIPPorts       []cluster.VIPPort       `json:"vipPorts,omitempty"`
	ServerGroups   []cluster.ServerGroup   `json:"serverGroups,omitempty"`
}

// IdentityRef names a Secret in the same namespace with the key clouds.yaml
// and, optionally, cacert, cert and key.
type IdentityRef struct {
	Name string `json:"name"`
	// CloudName is the entry of clouds.yaml, by default "openstack".
	CloudName string `json:"cloudName,omitempty"`
}

// Network is the machines' network: either one to use, by its IDs, or one to make.
type Network struct {
	Existing *cluster.Network `json:"existing,omitempty"`
	Managed  *cluster.Network `json:"managed,omitempty"`
}

type ClusterStatus struct {
	Progress             `json:",inline"`
	openstack.Foundation `json:",inline"`
}

// OpenStackMachine is a server of the same name, with the ports, volume,
// floating IP and security groups that are made for it alone.
type OpenStackMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   MachineSpec   `json:"spec"`
	Status MachineStatus `json:"status,omitzero"`
}

// MachineSpec is what to make. A server that exists is never changed to fit it.
type MachineSpec struct {
	// Server has no name or zone: they are the object's and its Machine's.
	cluster.Server `json:",inline"`
	// ProviderID is set by the controller once the server has been built.
	ProviderID string `json:"providerID,omitempty"`
	// OwnSecurityGroups go with the machine. Their names start with its name.
	OwnSecurityGroups []cluster.SecurityGroup `json:"ownSecurityGroups,omitempty"`
	// FloatingIP asks for a new address on the cluster's external network.
	FloatingIP bool `json:"floatingIP,omitempty"`
}

type MachineStatus struct {
	Progress `json:",inline"`
	ServerID string `json:"serverID,omitempty"`
	// State is the server's, in lower case.
	State string `json:"state,omitempty"`
	// FailureDomain is the zone that the server is in.
	FailureDomain string                     `json:"failureDomain,omitempty"`
	Addresses     []clusterv1.MachineAddress `json:"addresses,omitempty"`
}

// Progress is the part of the status that both kinds have.
type Progress struct {
	// Initialization is what Cluster API waits for, and is never taken back.
	Initialization struct {
		Provisioned bool `json:"provisioned,omitempty"`
	} `json:"initialization,omitzero"`
	// Conditions are Ready, Paused and, for a machine, PartsReady.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Resources are what has been made in the cloud for this object.
	Resources []model.Resource `json:"resources,omitempty"`
}

func (c *OpenStackCluster) Progress() *Progress { return &c.Status.Progress }

func (m *OpenStackMachine) Progress() *Progress { return &m.Status.Progress }

func (c *OpenStackCluster) DeepCopyObject() runtime.Object { return deepCopy(c) }

func (m *OpenStackMachine) DeepCopyObject() runtime.Object { return deepCopy(m) }

// deepCopy goes through JSON, which is all that an object is and cannot fail for one.
func deepCopy[T any](o *T) (copied *T) {
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(o)), &copied))
	return copied
}
