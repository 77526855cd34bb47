package openstack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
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
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	ProjectID string    `json:"tenant_id"`
	Status    string    `json:"status"`
	TaskState string    `json:"OS-EXT-STS:task_state"`
	Zone      string    `json:"OS-EXT-AZ:availability_zone"`
	Created   time.Time `json:"created"`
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

// takes reports whether Nova deletes the volume with the server.
func (v server) takes(volumeID string) bool {
	return slices.Contains(v.Volumes, attachedVolume{ID: volumeID, GoesWithServer: true})
}

func (s *Session) projectServers(ctx context.Context, query url.Values) ([]server, error) {
	found, err := list[server](ctx, s.compute, "servers/detail", "servers", query)
	return filter(found, func(v server) bool { return v.ProjectID == s.project.ID && v.Status != serverDeleted }), err
}

func (s *Session) getServer(ctx context.Context, id string) (server, error) {
	var reply struct{ Server server }
	err := request(ctx, s.compute, http.MethodGet, s.compute.ServiceURL("servers", id), nil, &reply)
	return reply.Server, err
}

// unlistedServer returns the project's server with this ID, or nil. A listing is
// no proof that one is gone: Nova silently leaves out a cell that does not answer.
func (s *Session) unlistedServer(ctx context.Context, id string) (*server, error) {
	v, err := s.getServer(ctx, id)
	switch {
	case isNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("look for server %s: %w", id, err)
	case v.ProjectID != s.project.ID, v.Status == serverDeleted, v.Status == serverSoftDeleted:
		return nil, nil
	}
	return &v, nil
}

// ownsServer goes by metadata, which the cluster also gives its workers.
func (c *Cloud) ownsServer(v server) bool { return v.Metadata[ownerKey] == c.infraID }

func (c *Cloud) ownedServers(ctx context.Context, query url.Values) ([]server, error) {
	found, err := c.projectServers(ctx, query)
	return filter(found, c.ownsServer), err
}

// likelyServers lists those with the cluster's name or tag, which the installer and
// the Machine API give too. Only an administrator may filter by metadata.
func (c *Cloud) likelyServers(ctx context.Context) ([]server, error) {
	found, err := collect(ctx, []url.Values{{"name": {"^" + regexp.QuoteMeta(c.infraID) + "-"}}, {"tags": {c.tag()}}}, c.projectServers)
	return distinctBy(found, func(v server) string { return v.ID }), err
}

func (c *Cloud) listServers(ctx context.Context, h *observation) (err error) {
	if h.scope == sweep.Quick {
		h.servers, err = c.likelyServers(ctx)
	} else {
		h.servers, err = c.projectServers(ctx, nil)
	}
	return err
}

// Machines lists the cluster's servers, by name.
func (c *Cloud) Machines(ctx context.Context) ([]model.Machine, error) {
	found, err := c.likelyServers(ctx)
	return c.machines(filter(found, c.ownsServer)), err
}

func (c *Cloud) machines(found []server) []model.Machine {
	machines := make([]model.Machine, 0, len(found))
	for _, v := range found {
		machines = append(machines, c.machine(v))
	}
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
