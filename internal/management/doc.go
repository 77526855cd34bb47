// Package management runs a local Cluster API management plane: etcd,
// kube-apiserver and providers' controllers, as child processes.
package management
