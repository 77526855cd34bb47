package lab

import (
	"context"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/trunks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"golang.org/x/sync/errgroup"
)

// Contents is everything that a project can see, whoever made it and however
// it is tagged. That includes the lab's external network and public image.
type Contents struct {
	Servers      []servers.Server
	ServerGroups []servergroups.ServerGroup
	Volumes      []volumes.Volume
	Snapshots    []snapshots.Snapshot
	Images       []images.Image
	Networks     []networks.Network
	Subnets      []subnets.Subnet
	Routers      []routers.Router
	Ports        []ports.Port
	Trunks       []trunks.Trunk
	FloatingIPs  []floatingips.FloatingIP
	// Groups leaves out the default group, which Neutron makes by itself.
	Groups []groups.SecGroup
}

// Servers lists the project's servers whose names hold the text, with their
// hosts and user data.
func (p *Project) Servers(ctx context.Context, text string) ([]servers.Server, error) {
	return all(ctx, servers.List(p.Admin.Compute, servers.ListOpts{AllTenants: true, TenantID: p.ID, Name: text}), servers.ExtractServers)
}

// NetworkID returns the ID of the one network that has the name.
func (p *Project) NetworkID(ctx context.Context, name string) (string, error) {
	found, err := all(ctx, networks.List(p.Network, networks.ListOpts{Name: name}), networks.ExtractNetworks)
	if err != nil {
		return "", err
	}
	if len(found) != 1 {
		return "", fmt.Errorf("%d networks are named %s", len(found), name)
	}
	return found[0].ID, nil
}

// Contents asks the services what the project holds.
func (p *Project) Contents(ctx context.Context) (*Contents, error) {
	var c Contents
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		c.Servers, err = p.Servers(ctx, "")
		return err
	})
	g.Go(into(ctx, &c.ServerGroups, servergroups.List(p.Compute, nil), servergroups.ExtractServerGroups))
	g.Go(into(ctx, &c.Volumes, volumes.List(p.Volume, nil), volumes.ExtractVolumes))
	g.Go(into(ctx, &c.Snapshots, snapshots.ListDetail(p.Volume, nil), snapshots.ExtractSnapshots))
	g.Go(into(ctx, &c.Images, images.List(p.Image, nil), images.ExtractImages))
	g.Go(into(ctx, &c.Networks, networks.List(p.Network, nil), networks.ExtractNetworks))
	g.Go(into(ctx, &c.Subnets, subnets.List(p.Network, nil), subnets.ExtractSubnets))
	g.Go(into(ctx, &c.Routers, routers.List(p.Network, routers.ListOpts{}), routers.ExtractRouters))
	g.Go(into(ctx, &c.Ports, ports.List(p.Network, nil), ports.ExtractPorts))
	g.Go(into(ctx, &c.Trunks, trunks.List(p.Network, nil), trunks.ExtractTrunks))
	g.Go(into(ctx, &c.FloatingIPs, floatingips.List(p.Network, nil), floatingips.ExtractFloatingIPs))
	g.Go(into(ctx, &c.Groups, groups.List(p.Network, groups.ListOpts{}), groups.ExtractGroups))
	if err := g.Wait(); err != nil {
		return nil, fmt.Errorf("list project %s: %w", p.Name, err)
	}
	c.Groups = slices.DeleteFunc(c.Groups, func(g groups.SecGroup) bool { return g.Name == "default" })
	return &c, nil
}

func into[T any](ctx context.Context, list *[]T, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) func() error {
	return func() (err error) {
		*list, err = all(ctx, pager, extract)
		return err
	}
}

func all[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) ([]T, error) {
	var list []T
	err := pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		items, err := extract(page)
		list = append(list, items...)
		return true, err
	})
	return list, err
}
