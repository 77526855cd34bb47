package backends

import "provisioner/internal/model"

// These are the public names of what backends and clouds report.
type (
	// State is what exists of a cluster: its Machines and Resources, and further
	// Files for the runner to write. It holds no secrets.
	State = model.State
	// Machine is an instance or server that has not been terminated.
	Machine = model.Machine
	// Role is the part that a machine plays in the cluster.
	Role = model.Role
	// Resource is anything that belongs to the cluster, machines included.
	Resource = model.Resource
	// Kept is something with the cluster's tag that a destroy leaves on purpose.
	Kept = model.Kept
	// Unseen is a kind of resource of which the cloud would not say what exists.
	Unseen = model.Unseen
	// ConfigError marks a failure that the user's input or set-up caused, so that
	// trying again unchanged cannot help.
	ConfigError = model.ConfigError
)

// The roles of machines.
const (
	RoleBootstrap    = model.RoleBootstrap
	RoleControlPlane = model.RoleControlPlane
	RoleWorker       = model.RoleWorker
)

// SourceCloud is the Source of a State that was listed from the cloud itself.
const SourceCloud = model.SourceCloud
