package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/trunks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

const removalTimeout = 3 * time.Minute

// Remove deletes the project with all that is in it. The lab's hosts and
// floating addresses are shared, and would otherwise run out.
func (p *Project) Remove(ctx context.Context) error {
	// The retries end first, with what is left. This ends a call that hangs.
	ctx, cancel := context.WithTimeout(ctx, 2*removalTimeout)
	defer cancel()
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, p.empty(ctx) },
		backoff.WithBackOff(backoff.NewConstantBackOff(2*time.Second)), backoff.WithMaxElapsedTime(removalTimeout))
	if err != nil {
		return fmt.Errorf("empty project %s: %w", p.Name, err)
	}
	return errors.Join(
		users.Delete(ctx, p.Admin.Identity, p.userID).ExtractErr(),
		projects.Delete(ctx, p.Admin.Identity, p.ID).ExtractErr())
}

// empty makes one pass, and fails while anything may be left.
func (p *Project) empty(ctx context.Context) error {
	c, err := p.Contents(ctx)
	if err != nil {
		return err
	}
	c.keepOwnedBy(p.ID)
	var failures []error
	remove := func(client *gophercloud.ServiceClient, collection, id string) {
		//nolint:bodyclose // gophercloud closes it
		if _, err := client.Delete(ctx, client.ServiceURL(collection, id), nil); !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			failures = append(failures, err)
		}
	}
	for _, s := range c.Servers {
		remove(p.Compute, "servers", s.ID)
	}
	for _, s := range c.Snapshots {
		remove(p.Volume, "snapshots", s.ID)
	}
	if n := len(c.Servers) + len(c.Snapshots); n > 0 {
		return errors.Join(append(failures, fmt.Errorf("%d servers and snapshots are still going", n))...)
	}
	for _, g := range c.ServerGroups {
		remove(p.Compute, "os-server-groups", g.ID)
	}
	for _, v := range c.Volumes {
		remove(p.Volume, "volumes", v.ID)
	}
	for _, i := range c.Images {
		remove(p.Image, "images", i.ID)
	}
	for _, f := range c.FloatingIPs {
		remove(p.Network, "floatingips", f.ID)
	}
	for _, t := range c.Trunks {
		remove(p.Network, "trunks", t.ID)
	}
	for _, port := range c.Ports {
		if port.DeviceOwner != "network:router_interface" {
			remove(p.Network, "ports", port.ID)
			continue
		}
		failures = append(failures, routers.RemoveInterface(ctx, p.Network, port.DeviceID, routers.RemoveInterfaceOpts{PortID: port.ID}).Err)
	}
	for _, r := range c.Routers {
		remove(p.Network, "routers", r.ID)
	}
	for _, n := range c.Networks {
		remove(p.Network, "networks", n.ID)
	}
	for _, g := range c.Groups {
		remove(p.Network, "security-groups", g.ID)
	}
	return errors.Join(failures...)
}

// keepOwnedBy drops other projects' resources. Glance and Neutron list all that
// a user may see, and one who has been given the admin role sees the whole lab.
func (c *Contents) keepOwnedBy(project string) {
	c.Images = slices.DeleteFunc(c.Images, func(i images.Image) bool { return i.Owner != project })
	c.FloatingIPs = slices.DeleteFunc(c.FloatingIPs, func(f floatingips.FloatingIP) bool { return f.ProjectID != project })
	c.Trunks = slices.DeleteFunc(c.Trunks, func(t trunks.Trunk) bool { return t.ProjectID != project })
	c.Ports = slices.DeleteFunc(c.Ports, func(p ports.Port) bool { return p.ProjectID != project })
	c.Routers = slices.DeleteFunc(c.Routers, func(r routers.Router) bool { return r.ProjectID != project })
	c.Networks = slices.DeleteFunc(c.Networks, func(n networks.Network) bool { return n.ProjectID != project })
	c.Groups = slices.DeleteFunc(c.Groups, func(g groups.SecGroup) bool { return g.ProjectID != project })
}
