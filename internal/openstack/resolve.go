package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
	"provisioner/internal/preflight"
)

// Resolve looks up the IDs of the networks and images that d names. What is
// missing is left for the checks to report.
func (c *Cloud) Resolve(ctx context.Context, d *cluster.Description) error {
	lookups := []func(context.Context, *cluster.OpenStack) ([]preflight.Finding, error){
		c.resolveExternalNetwork, c.resolveSubnet, c.resolveExtraNetworks, c.resolveImages,
	}
	findings := make([][]preflight.Finding, len(lookups))
	group, ctx := parallel.WithContext(ctx)
	for i, lookup := range lookups {
		group.Go(func() (err error) {
			findings[i], err = lookup(ctx, d.OpenStack)
			return err
		})
	}
	err := group.Wait()
	c.unresolved = slices.Concat(findings...)
	return err
}

// problem is a failure of the named check.
func problem(check, remedy, format string, args ...any) []preflight.Finding {
	return []preflight.Finding{{Check: check, Severity: preflight.Failure, Message: fmt.Sprintf(format, args...), Remedy: remedy}}
}

func (c *Cloud) resolveExternalNetwork(ctx context.Context, o *cluster.OpenStack) ([]preflight.Finding, error) {
	if o.ExternalNetwork == "" {
		return nil, nil
	}
	all, err := c.visible(ctx, networks(), url.Values{"router:external": {"true"}})
	if err != nil {
		return nil, err
	}
	all = filter(all, func(n object) bool { return n.External })
	named := filter(all, func(n object) bool { return n.Name == o.ExternalNetwork })
	if len(named) != 1 {
		return problem(checkNetwork, "set platform.openstack.externalNetwork to a name that exactly one of them has, and make the assets again",
			"%d external networks are named %q; the cloud has %q", len(named), o.ExternalNetwork, labels(all)), nil
	}
	o.ExternalNetworkID = named[0].ID
	return nil, nil
}

func labels(objects []object) []string {
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.label()
	}
	return names
}

func byIDOrName(id, name string) url.Values {
	if id != "" {
		return url.Values{"id": {id}}
	}
	return url.Values{"name": {name}}
}

func (c *Cloud) resolveSubnet(ctx context.Context, o *cluster.OpenStack) ([]preflight.Finding, error) {
	const remedy = "name one subnet by its ID in platform.openstack.controlPlanePort, and make the assets again"
	n := &o.Network
	if !n.Existing {
		return nil, nil
	}
	query := byIDOrName(n.SubnetID, n.SubnetName)
	if n.ID != "" || n.Name != "" {
		found, err := c.visible(ctx, networks(), byIDOrName(n.ID, n.Name))
		if err != nil {
			return nil, err
		}
		if found = c.preferProject(found); len(found) != 1 {
			return problem(checkNetwork, remedy, "%d networks match %q", len(found), cmp.Or(n.ID, n.Name)), nil
		}
		query.Set("network_id", found[0].ID)
	}
	found, err := c.visible(ctx, subnets(), query)
	if err != nil {
		return nil, err
	}
	if found = c.preferProject(found); len(found) != 1 {
		return problem(checkNetwork, remedy, "%d subnets match %q", len(found), cmp.Or(n.SubnetID, n.SubnetName)), nil
	}
	subnet := found[0]
	n.ID, n.SubnetID, n.SubnetName = subnet.NetworkID, subnet.ID, subnet.Name
	if subnet.CIDR != n.CIDR.String() {
		return problem(checkNetwork, "set networking.machineNetwork to the subnet's range, and make the assets again",
			"subnet %s is %s, and the machine network is %s", subnet.ID, subnet.CIDR, n.CIDR), nil
	}
	return nil, nil
}

func (c *Cloud) resolveExtraNetworks(ctx context.Context, o *cluster.OpenStack) ([]preflight.Finding, error) {
	found, missing, err := c.lookUpExtras(ctx, o, networks(), func(v *cluster.Server) []string { return v.ExtraNetworkIDs })
	o.NetworksWithoutPortSecurity = ids(filter(found, object.lacksPortSecurity))
	var findings []preflight.Finding
	for _, id := range missing {
		findings = append(findings, problem(checkNetwork, "correct additionalNetworkIDs"+remake, "the project cannot see a network %s", id)...)
	}
	return findings, err
}

// lookUpExtras finds the user's own networks or groups that servers name by ID.
func (s *Session) lookUpExtras(
	ctx context.Context, o *cluster.OpenStack, in collection, named func(*cluster.Server) []string,
) (found []object, missing []string, err error) {
	var wanted []string
	for _, v := range allServers(o) {
		wanted = append(wanted, named(v)...)
	}
	if len(wanted) == 0 {
		return nil, nil, nil
	}
	slices.Sort(wanted)
	wanted = slices.Compact(wanted)
	if found, err = s.visible(ctx, in, url.Values{"id": wanted}); err != nil {
		return nil, nil, err
	}
	return found, filter(wanted, func(id string) bool { return !hasID(found, id) }), nil
}

// preferProject settles a name that other projects use too.
func (s *Session) preferProject(found []object) []object {
	if own := filter(found, func(o object) bool { return o.ProjectID == s.project.ID }); len(own) > 0 {
		return own
	}
	return found
}

func (c *Cloud) resolveImages(ctx context.Context, o *cluster.OpenStack) ([]preflight.Finding, error) {
	var findings []preflight.Finding
	for _, name := range distinctValues(allServers(o), func(v *cluster.Server) string { return v.Image }) {
		found, err := c.imagesNamed(ctx, name)
		if err != nil {
			return nil, err
		}
		switch {
		case name == o.Image.Name && o.Image.Source != "":
			findings = append(findings, c.resolveUpload(o, found)...)
		case len(found) != 1:
			findings = append(findings, problem(checkImage, "see that exactly one has that name, which the cluster's workers look up too",
				"%d images are named %q", len(found), name)...)
		case found[0].Status != images.ImageStatusActive:
			findings = append(findings, problem(checkImage, "upload or reactivate it", "the image %q is %s", name, found[0].Status)...)
		default:
			setImageID(o, name, found[0].ID)
		}
	}
	return findings, nil
}

func (s *Session) imagesNamed(ctx context.Context, name string) ([]images.Image, error) {
	found, err := list[images.Image](ctx, s.image, "images", "images", url.Values{"name": {name}})
	// An administrator also sees other projects' private images.
	return filter(found, func(i images.Image) bool {
		return i.Name == name && (i.Owner == s.project.ID || i.Visibility != images.ImageVisibilityPrivate)
	}), err
}

// imageID returns the ID of a server's image, which may be given by name alone.
func (s *Session) imageID(ctx context.Context, v cluster.Server) (string, error) {
	if v.ImageID != "" {
		return v.ImageID, nil
	}
	found, err := s.imagesNamed(ctx, v.Image)
	if err != nil {
		return "", err
	}
	if len(found) != 1 {
		return "", failuref("%d images are named %q", len(found), v.Image)
	}
	return found[0].ID, nil
}

// resolveUpload takes the images that already have the name of ours.
func (c *Cloud) resolveUpload(o *cluster.OpenStack, found []images.Image) []preflight.Finding {
	for _, image := range found {
		if image.Owner != c.project.ID || !slices.Contains(image.Tags, c.tag()) {
			return problem(checkImage, "rename it, since the cluster's workers look their image up by name",
				"the image %s is named %q and is not this cluster's", image.ID, image.Name)
		}
		if isWhole(image, uploadedTag) {
			setImageID(o, image.Name, image.ID)
		}
	}
	return nil
}

func setImageID(o *cluster.OpenStack, name, id string) {
	for _, v := range allServers(o) {
		if v.Image == name {
			v.ImageID = id
		}
	}
}

// allServers has one entry for each set of workers that has any.
func allServers(o *cluster.OpenStack) []*cluster.Server {
	all := []*cluster.Server{&o.Bootstrap}
	for i := range o.ControlPlane {
		all = append(all, &o.ControlPlane[i])
	}
	for i := range o.Workers {
		if o.Workers[i].Replicas > 0 {
			all = append(all, &o.Workers[i].Server)
		}
	}
	return all
}

// distinctValues returns the sorted values that are not empty.
func distinctValues[T any](items []T, value func(T) string) []string {
	var values []string
	for _, item := range items {
		if v := value(item); v != "" {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}
