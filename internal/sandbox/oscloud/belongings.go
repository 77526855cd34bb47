package oscloud

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"sigs.k8s.io/yaml"

	"provisioner/internal/sandbox/lab"
	"provisioner/internal/sandbox/sample"
)

// Belongings are the user's own. They lie in the project, unlike the lab's
// public image, so nothing but the product's care keeps them from a destroy.
type Belongings struct {
	Image                            string
	APIFloatingIP, IngressFloatingIP string
	// ExternalNetworkID is that of lab.ExternalNetwork.
	ExternalNetworkID string

	floatingIPsTaken atomic.Bool
}

func makeBelongings(ctx context.Context, project *lab.Project) (*Belongings, error) {
	external, err := project.NetworkID(ctx, lab.ExternalNetwork)
	if err != nil {
		return nil, err
	}
	b := &Belongings{Image: "own-rhcos", ExternalNetworkID: external}
	for description, address := range map[string]*string{"api": &b.APIFloatingIP, "ingress": &b.IngressFloatingIP} {
		floating, err := floatingips.Create(ctx, project.Network, floatingips.CreateOpts{
			FloatingNetworkID: external, Description: "the user's " + description + " address",
		}).Extract()
		if err != nil {
			return nil, fmt.Errorf("allocate the user's floating IP: %w", err)
		}
		*address = floating.FloatingIP
	}
	image, err := images.Create(ctx, project.Image, images.CreateOpts{Name: b.Image, DiskFormat: "raw", ContainerFormat: "bare"}).Extract()
	if err == nil {
		err = imagedata.Upload(ctx, project.Image, image.ID, bytes.NewReader(make([]byte, 1024))).ExtractErr()
	}
	if err != nil {
		return nil, fmt.Errorf("upload the user's image: %w", err)
	}
	return b, nil
}

// Adapt implements sandbox.Cloud. Unless the options say otherwise, a cluster
// boots the user's image, and the first one gets the user's floating IPs.
func (c *Cloud) Adapt(options *sample.Options) {
	options.Platform, options.Cloud = sample.OpenStack, Name
	var overlay map[string]any
	if yaml.Unmarshal([]byte(options.InstallConfig), &overlay) != nil {
		return // sample.Write reports it
	}
	if overlay == nil {
		overlay = map[string]any{}
	}
	platform := section(section(overlay, "platform"), sample.OpenStack)
	silent := func(keys ...string) bool {
		return len(where(keys, func(key string) bool { _, set := platform[key]; return set })) == 0
	}
	if options.ReleaseImage == "" && silent("clusterOSImage") {
		platform["clusterOSImage"] = c.Owned.Image
	}
	if silent("externalNetwork", "loadBalancer", "apiFloatingIP", "ingressFloatingIP", "lbFloatingIP") && !c.Owned.floatingIPsTaken.Swap(true) {
		platform["apiFloatingIP"], platform["ingressFloatingIP"] = c.Owned.APIFloatingIP, c.Owned.IngressFloatingIP
	}
	text, _ := yaml.Marshal(overlay) // it came from YAML
	options.InstallConfig = string(text)
}

func section(parent map[string]any, key string) map[string]any {
	child, found := parent[key].(map[string]any)
	if !found {
		child = map[string]any{}
		parent[key] = child
	}
	return child
}
