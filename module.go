// Package provisioner carries the module's dependency pins.
//
// The Go API that other programs use is in the packages client, backends and stages.
package provisioner

import "embed"

// ModuleFiles holds go.mod and go.sum. An installed binary builds the Cluster
// API controllers from their tool directives, so it needs no checkout.
//
//go:embed go.mod go.sum
var ModuleFiles embed.FS
