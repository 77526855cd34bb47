package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"go.yaml.in/yaml/v3"
)

// Domain holds every project and user.
const Domain = "default"

// Clients reach the services directly, as one user.
type Clients struct {
	Identity, Image, Network, Compute, Volume *gophercloud.ServiceClient
}

// Project is an empty project with one ordinary member, who has its name.
type Project struct {
	ID, Name, Password string
	// Clients act as the member.
	Clients
	// Admin sees what a member cannot, such as a server's host and user data.
	Admin Clients

	userID string
}

// NewProject makes a project that shares only public things with the others.
func (l *Lab) NewProject(ctx context.Context) (*Project, error) {
	admin, err := l.logInAsAdmin(ctx)
	if err != nil {
		return nil, fmt.Errorf("log in to the OpenStack lab in %s (is it up?): %w", l.dir, err)
	}
	p := &Project{Name: "sandbox-" + strings.ToLower(rand.Text()[:8]), Password: rand.Text(), Admin: admin}
	if err := p.create(ctx); err != nil {
		return nil, fmt.Errorf("make a project in the OpenStack lab: %w", err)
	}
	p.Clients, err = l.logIn(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: "https://" + l.Address(Keystone) + "/v3",
		UserID:           p.userID,
		Password:         p.Password,
		Scope:            &gophercloud.AuthScope{ProjectID: p.ID},
	})
	if err != nil {
		return nil, fmt.Errorf("log in to project %s: %w", p.Name, err)
	}
	return p, nil
}

func (p *Project) create(ctx context.Context) error {
	keystone := p.Admin.Identity
	member, err := all(ctx, roles.List(keystone, roles.ListOpts{Name: "member"}), roles.ExtractRoles)
	if err != nil {
		return err
	}
	if len(member) != 1 {
		return fmt.Errorf("%d roles are named member", len(member))
	}
	project, err := projects.Create(ctx, keystone, projects.CreateOpts{Name: p.Name, DomainID: Domain}).Extract()
	if err != nil {
		return err
	}
	user, err := users.Create(ctx, keystone, users.CreateOpts{Name: p.Name, DomainID: Domain, Password: p.Password}).Extract()
	if err != nil {
		return err
	}
	p.ID, p.userID = project.ID, user.ID
	return roles.Assign(ctx, keystone, member[0].ID, roles.AssignOpts{UserID: user.ID, ProjectID: project.ID}).ExtractErr()
}

func (l *Lab) logInAsAdmin(ctx context.Context) (Clients, error) {
	file, err := os.Open(filepath.Join(l.dir, "clouds.yaml"))
	if err != nil {
		return Clients{}, err
	}
	defer file.Close()
	var parsed clouds.Clouds
	if err := yaml.NewDecoder(file).Decode(&parsed); err != nil {
		return Clients{}, err
	}
	auth := parsed.Clouds["lab-admin"].AuthInfo
	if auth == nil {
		return Clients{}, errors.New("clouds.yaml has no entry lab-admin")
	}
	return l.logIn(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: auth.AuthURL,
		Username:         auth.Username,
		Password:         auth.Password,
		DomainID:         Domain,
		TenantName:       auth.ProjectName,
	})
}

func (l *Lab) logIn(ctx context.Context, auth gophercloud.AuthOptions) (Clients, error) {
	auth.AllowReauth = true
	provider, err := config.NewProviderClient(ctx, auth, config.WithHTTPClient(http.Client{Transport: l.transport}))
	if err != nil {
		return Clients{}, err
	}
	var failures []error
	connect := func(to func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)) *gophercloud.ServiceClient {
		client, err := to(provider, gophercloud.EndpointOpts{Region: Region})
		failures = append(failures, err)
		return client
	}
	c := Clients{
		Identity: connect(openstack.NewIdentityV3),
		Image:    connect(openstack.NewImageV2),
		Network:  connect(openstack.NewNetworkV2),
		Compute:  connect(openstack.NewComputeV2),
		Volume:   connect(openstack.NewBlockStorageV3),
	}
	if err := errors.Join(failures...); err != nil {
		return Clients{}, err
	}
	c.Compute.Microversion = "2.67" // tags, group policies and volume types
	return c, nil
}
