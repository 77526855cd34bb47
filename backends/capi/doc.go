// Package capi builds a cluster through Cluster API, on a management plane of
// its own or on an existing one.
package capi
