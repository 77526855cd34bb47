// Package terraform embeds the Terraform modules, one root module for each cloud.
package terraform

import "embed"

// Modules holds a folder for each platform. In each, provider.tf stands alone:
// it declares the provider and the only variables that the provider needs.
//
//go:embed aws/*.tf aws/*/*.tf openstack/*.tf openstack/*/*.tf
var Modules embed.FS
