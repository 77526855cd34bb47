package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"provisioner/internal/model"
	"provisioner/internal/sweep"
)

// The states of a server that we act on.
const (
	serverBuilding    = "BUILD"
	serverFailed      = "ERROR"
	serverDeleted     = "DELETED"
	serverSoftDeleted = "SOFT_DELETED"
)

// server is what we read of a Nova server. gophercloud's type cannot tell which
// volumes go with it.
type server struct {
	ID, Name, Status string
	ProjectID        string    `json:"tenant_id"`
	TaskState        string    `json:"OS-EXT-STS:task_state"`
	Zone             string    `json:"OS-EXT-AZ:availability_zone"`
	Created          time.Time `json:"created"`
	// LaunchedAt is empty until the guest has started once.
	LaunchedAt string            `json:"OS-SRV-USG:launched_at"`
	Metadata   map[string]string `json:"metadata"`
	Fault      struct{ Message string }
	Addresses  addresses        `json:"addresses"`
	Volumes    []attachedVolume `json:"os-extended-volumes:volumes_attached"`
	Locked     bool             `json:"locked"`
	// Image is an object with an ID, or an empty text for a server on a volume.
	Image any `json:"image"`
	// UserData is shown to administrators only.
	UserData []byte `json:"OS-EXT-SRV-ATTR:user_data"`
}

// addresses are in the order of the server's ports, so the cluster's network
// comes first. Nova keys them by network name, and a map would lose that order.
type addresses []address

type address struct {
	Address string `json:"addr"`
	Type    string `json:"OS-EXT-IPS:type"`
}

func (a *addresses) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	_, err := decoder.Token() // the opening brace
	for err == nil && decoder.More() {
		var onNetwork []address
		if _, err = decoder.Token(); err == nil { // the network's name
			err = decoder.Decode(&onNetwork)
		}
		*a = append(*a, onNetwork...)
	}
	return err
}

type attachedVolume struct {
	ID             string `json:"id"`
	GoesWithServer bool   `json:"delete_on_termination"`
}

func (v server) neverRan() bool { return v.Status == serverFailed && v.LaunchedAt == "" }

func (v server) bootedFrom(imageID string) bool {
	image, _ := v.Image.(fields)
	return image["id"] == imageID
}

func (v server) volumeIDs() []string {
	return mapped(v.Volumes, func(a attachedVolume) string { return a.ID })
}

// takes reports whether Nova deletes the volume with the server.
func (v server) takes(volumeID string) bool {
	return slices.Contains(v.Volumes, attachedVolume{ID: volumeID, GoesWithServer: true})
}

// projectServers lists those that match any of the queries.
func (s *Session) projectServers(ctx context.Context, queries ...url.Values) ([]server, error) {
	found, err := listAny(ctx, s.compute, "servers/detail", "servers", queries, func(v server) string { return v.ID })
	return filter(found, func(v server) bool { return v.ProjectID == s.project.ID && v.Status != serverDeleted }), err
}

// unlistedServer returns the project's server with this ID, or none. A listing is
// no proof that one is gone: Nova silently leaves out a cell that does not answer.
func (s *Session) unlistedServer(ctx context.Context, id string) ([]server, error) {
	v, err := get[server](ctx, s.compute, "server", "servers", id)
	switch {
	case ignoreNotFound(err) != nil:
		return nil, fmt.Errorf("look for server %s: %w", id, err)
	case v.ProjectID != s.project.ID, v.Status == serverDeleted, v.Status == serverSoftDeleted:
		return nil, nil
	}
	return []server{v}, nil
}

// ownsServer goes by metadata, which the cluster also gives its workers.
func (c *Cloud) ownsServer(v server) bool { return v.Metadata[ownerKey] == c.infraID }

// candidateServers is quick by listing only those with the cluster's name or tag, which
// the installer and the Machine API give too. Only an administrator may filter by metadata.
func (c *Cloud) candidateServers(ctx context.Context, scope sweep.Scope) ([]server, error) {
	if scope == sweep.Full {
		return c.projectServers(ctx, url.Values{})
	}
	return c.projectServers(ctx, url.Values{"name": {"^" + regexp.QuoteMeta(c.infraID) + "-"}}, url.Values{"tags": {c.tag()}})
}

func (h *observation) listServers(ctx context.Context) (err error) {
	h.servers, err = h.candidateServers(ctx, h.scope)
	return err
}

// Machines lists the cluster's servers, by name.
func (c *Cloud) Machines(ctx context.Context) ([]model.Machine, error) {
	found, err := c.candidateServers(ctx, sweep.Quick)
	return c.machines(found), err
}

func (c *Cloud) machines(found []server) []model.Machine {
	machines := mapped(filter(found, c.ownsServer), c.machine)
	slices.SortFunc(machines, func(a, b model.Machine) int { return strings.Compare(a.Name, b.Name) })
	return machines
}

func (c *Cloud) machine(v server) model.Machine {
	m := model.Machine{Name: v.Name, Role: model.RoleWorker, ID: v.ID, Zone: v.Zone, State: strings.ToLower(v.Status)}
	switch {
	case v.Name == c.bootstrapName():
		m.Role = model.RoleBootstrap
	case strings.HasPrefix(v.Name, c.infraID+"-master-"):
		m.Role = model.RoleControlPlane
	}
	if v.Locked {
		m.Protection = "it is locked; run " + c.command("server", "unlock", v.ID)
	}
	for _, a := range v.Addresses {
		if a.Type == "floating" {
			m.PublicAddress = cmp.Or(m.PublicAddress, a.Address)
		} else {
			m.PrivateAddress = cmp.Or(m.PrivateAddress, a.Address)
		}
	}
	return m
}

// Console returns a server's whole console log.
func (c *Cloud) Console(ctx context.Context, m model.Machine) (string, error) {
	output, err := servers.ShowConsoleOutput(ctx, c.compute, m.ID, servers.ShowConsoleOutputOpts{}).Extract()
	if err != nil {
		return "", fmt.Errorf("read the console of %s: %w", m.Name, err)
	}
	return output, nil
}
