// Package openstack is a cluster's place in an OpenStack project: logging in,
// preflight, images, the resources that the Cluster API provider makes, and the
// sweep that removes them.
package openstack

import (
	"context"
	"log/slog"
	"os"
	"strings"

	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/preflight"
	"provisioner/internal/redact"
)

// ownerKey is the metadata key, and the start of the tag, that holds the infra ID.
const ownerKey = "openshiftClusterID"

// The kinds of resources, as inventories and progress name them.
const (
	KindServer        = "server"
	KindServerGroup   = "server-group"
	KindVolume        = "volume"
	KindPort          = "port"
	KindFloatingIP    = "floating-ip"
	KindSecurityGroup = "security-group"
	KindSubnet        = "subnet"
	KindNetwork       = "network"
	KindRouter        = "router"
	KindImage         = "image"
	// KindRouterInterface is a router's port. It is named as the router.
	KindRouterInterface = "router-interface"

	kindTrunk         = "trunk"
	kindSnapshot      = "volume-snapshot"
	kindBackup        = "volume-backup"
	kindLoadBalancer  = "load-balancer"
	kindContainer     = "container"
	kindShare         = "share"
	kindShareSnapshot = "share-snapshot"
)

// Cloud is one cluster in the project of a session.
type Cloud struct {
	*Session
	infraID string
	// unresolved is what Resolve could not find. The checks report it along
	// with everything else that is wrong, and Prepare refuses it.
	unresolved []preflight.Finding
}

var _ cloud.Cloud = (*Cloud)(nil)

// Open logs in to the cloud that the identity names.
func Open(ctx context.Context, id cluster.Identity, log *slog.Logger, secrets *redact.Set) (*Cloud, error) {
	if err := validateInfraID(id.InfraID); err != nil {
		return nil, err
	}
	session, err := openSession(ctx, id.Cloud, log, secrets)
	if err != nil {
		return nil, err
	}
	return session.Cluster(id.InfraID)
}

func openSession(ctx context.Context, name string, log *slog.Logger, secrets *redact.Set) (*Session, error) {
	credentials, err := LoadCredentials(name, os.Getenv)
	if err != nil {
		return nil, err
	}
	return Login(ctx, credentials, log, secrets)
}

// Cluster returns the cluster with this infra ID, which need not exist yet.
func (s *Session) Cluster(infraID string) (*Cloud, error) {
	if err := validateInfraID(infraID); err != nil {
		return nil, err
	}
	return &Cloud{Session: s, infraID: infraID}, nil
}

func validateInfraID(id string) error {
	if err := cluster.ValidateInfraID(id); err != nil {
		return &model.ConfigError{Err: err}
	}
	return nil
}

// TargetHealth reports nothing: the nodes hold the API's address themselves.
func (*Cloud) TargetHealth(context.Context) ([]cloud.Target, error) { return nil, nil }

// tag is also the description of what we make in Neutron, which cannot tag in
// the creating call: a crash between the two calls leaves nothing unowned.
func (c *Cloud) tag() string { return ownerKey + "=" + c.infraID }

func (c *Cloud) bootstrapName() string { return c.infraID + "-bootstrap" }

func (c *Cloud) ignitionImageName() string { return c.infraID + "-ignition" }

// floatingIPDescription stands in for a name, which a floating IP lacks.
func floatingIPDescription(server string) string { return server + "-fip" }

// inBootstrapSet takes the name of something that is known to be ours.
func (c *Cloud) inBootstrapSet(name string) bool {
	return name == c.ignitionImageName() || belongsTo(c.bootstrapName(), name)
}

// belongsTo tells whether something of ours is a server or named after it.
func belongsTo(server, name string) bool {
	return name == server || strings.HasPrefix(name, server+"-")
}
