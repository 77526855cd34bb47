package openstack

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/poll"
	"provisioner/internal/progress"
	"provisioner/internal/shim"
	"provisioner/internal/sweep"
)

const (
	// uploadedTag is added last. Glance's status is no proof: behind some
	// proxies an upload that broke off becomes an active image.
	uploadedTag = markPrefix + "uploaded"
	uploadTries = 4
	imageLimit  = 30 * time.Minute
	cloudCAPath = "/opt/openshift/tls/cloud-ca-cert.pem"
)

// upload is an image to put into Glance.
type upload struct {
	name       string
	properties map[string]string
	// doneTag marks the image as whole.
	doneTag string
	open    func(context.Context) (*imageData, error)
}

// imageData is an image's uncompressed bytes.
type imageData struct {
	io.ReadCloser
	format string
}

func (s *Session) projectImages(ctx context.Context, query url.Values) ([]images.Image, error) {
	query.Set("owner", s.project.ID)
	found, err := list[images.Image](ctx, s.image, "images", "images", query)
	return filter(found, func(i images.Image) bool { return i.Owner == s.project.ID }), err
}

func (c *Cloud) ownedImages(ctx context.Context) ([]images.Image, error) {
	found, err := c.projectImages(ctx, url.Values{"tag": {c.tag()}})
	return filter(found, func(i images.Image) bool { return slices.Contains(i.Tags, c.tag()) }), err
}

func isWhole(image images.Image, doneTag string) bool {
	return image.Status == images.ImageStatusActive && slices.Contains(image.Tags, doneTag)
}

// Prepare uploads the base image, unless it is there, and records its ID.
func (c *Cloud) Prepare(ctx context.Context, d *cluster.Description) error {
	if len(c.unresolved) > 0 {
		return model.Refuse("%s; %s", c.unresolved[0].Message, c.unresolved[0].Remedy)
	}
	base := d.OpenStack.Image
	if base.Source == "" || !slices.ContainsFunc(allServers(d.OpenStack), func(v *cluster.Server) bool { return v.Image == base.Name }) {
		return nil
	}
	id, err := c.ensureImage(ctx, upload{
		name: base.Name, properties: base.Properties, doneTag: uploadedTag,
		open: func(ctx context.Context) (*imageData, error) { return c.openImageSource(ctx, d) },
	})
	setImageID(d.OpenStack, base.Name, id)
	return err
}

// StageBootstrap puts bootstrap.ign into a private image, and returns user data
// that fetches it with a token of its own.
func (c *Cloud) StageBootstrap(ctx context.Context, d *cluster.Description, ignition []byte) ([]byte, error) {
	id, err := c.ensureImage(ctx, upload{
		name:    c.ignitionImageName(),
		doneTag: fmt.Sprintf("%s-%.8x", uploadedTag, sha256.Sum256(ignition)),
		open: func(context.Context) (*imageData, error) {
			return &imageData{io.NopCloser(bytes.NewReader(ignition)), "raw"}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	token, err := c.bootstrapToken(ctx, id)
	if err != nil {
		return nil, err
	}
	spec := c.shimSpec(d, ignition, id, token)
	spec.Log = c.log
	return shim.Build(spec)
}

func (c *Cloud) shimSpec(d *cluster.Description, ignition []byte, imageID, token string) shim.Spec {
	spec := shim.For(d, ignition)
	// Whichever interface we use, a machine reaches only the public one.
	if glance := c.client(openstack.NewImageV2, gophercloud.AvailabilityPublic, "image"); glance != nil {
		spec.Source = glance.ServiceURL("images", imageID, "file")
	}
	spec.Headers = map[string]string{tokenHeader: token}
	if pem := c.credentials.caCert; pem != nil {
		origin := "cacert " + c.credentials.entry.CACert
		spec.Trust = append(spec.Trust, shim.Bundle{Origin: origin, PEM: pem})
		spec.Files = append(spec.Files, shim.File{Path: cloudCAPath, Content: pem, Origin: origin})
	}
	return spec
}

// ensureImage returns the ID of a whole image. Glance cannot resume an upload,
// so whatever an earlier try left is deleted.
func (c *Cloud) ensureImage(ctx context.Context, u upload) (string, error) {
	for try := 1; ; try++ {
		id, err := c.keepWholeImage(ctx, u)
		if id == "" && err == nil {
			id, err = c.uploadImage(ctx, u)
		}
		if err == nil {
			return id, nil
		}
		// An upload cannot be sent again after a new login, only started again.
		_, reloggedIn := errors.AsType[*gophercloud.ErrErrorAfterReauthentication](err)
		if (Permanent(err) && !reloggedIn) || try == uploadTries || ctx.Err() != nil {
			return "", fmt.Errorf("upload the image %s: %w", u.name, err)
		}
		c.log.Warn("uploading the image "+u.name+" again", "error", err)
		if err := poll.Sleep(ctx, c.backoff(try+1)); err != nil {
			return "", err
		}
	}
}

func (c *Cloud) keepWholeImage(ctx context.Context, u upload) (id string, err error) {
	found, err := c.ownedImages(ctx)
	if err != nil {
		return "", err
	}
	for _, image := range filter(found, func(i images.Image) bool { return i.Name == u.name && !isServerSnapshot(i) }) {
		if isWhole(image, u.doneTag) {
			id = image.ID
			continue
		}
		c.revokeTokens(ctx, image)
		if err := remove(ctx, c.image, "images", image.ID); err != nil {
			return "", fmt.Errorf("delete its unfinished copy %s: %w", image.ID, err)
		}
		progress.Resource(c.log, KindImage, u.name, progress.Deleted)
	}
	return id, nil
}

func (c *Cloud) uploadImage(ctx context.Context, u upload) (string, error) {
	// Either end may stall: the source, or Glance with its connection still open.
	moving, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	watchdog := time.AfterFunc(c.stallLimit, func() { abort(fmt.Errorf("nothing moved for %s", c.stallLimit)) })
	defer watchdog.Stop()
	data, err := u.open(moving)
	if err != nil {
		return "", err
	}
	defer func() { _ = data.Close() }()
	progress.Resource(c.log, KindImage, u.name, progress.Creating)
	image, err := images.Create(ctx, c.image, images.CreateOpts{
		Name: u.name, Tags: []string{c.tag()}, Properties: u.properties,
		ContainerFormat: "bare", DiskFormat: data.format, Visibility: new(images.ImageVisibilityPrivate),
	}).Extract()
	if err != nil {
		return "", err
	}
	sent := &countingReader{from: data, onRead: func() { watchdog.Reset(c.stallLimit) }}
	if err = imagedata.Upload(moving, c.image, image.ID, sent).ExtractErr(); err == nil {
		err = c.finishImage(ctx, image.ID, u, sent)
	}
	if err != nil {
		return "", errors.Join(err, remove(ctx, c.image, "images", image.ID))
	}
	progress.Resource(c.log, KindImage, u.name, progress.Created)
	return image.ID, nil
}

// finishImage marks an image as whole once Glance holds all that was sent.
func (c *Cloud) finishImage(ctx context.Context, id string, u upload, sent *countingReader) error {
	err := c.await(ctx, "the image "+u.name, imageLimit, func(ctx context.Context) (string, error) {
		image, err := images.Get(ctx, c.image, id).Extract()
		switch {
		case err != nil:
			return "", err
		case image.Status == images.ImageStatusSaving:
			return string(image.Status), nil
		case image.Status != images.ImageStatusActive || image.SizeBytes != sent.count.Load() || !sent.ended.Load():
			return "", fmt.Errorf("it is %s with %d bytes, and %d were sent", image.Status, image.SizeBytes, sent.count.Load())
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	return request(ctx, c.image, http.MethodPut, nil, nil, "images", id, "tags", u.doneTag)
}

// countingReader is read by the HTTP client's own goroutine.
type countingReader struct {
	from   io.Reader
	onRead func()
	count  atomic.Int64
	ended  atomic.Bool
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.onRead()
	r.count.Add(int64(n))
	r.ended.Store(err == io.EOF)
	return n, err
}

func isServerSnapshot(image images.Image) bool {
	return image.Properties["instance_uuid"] != nil || image.Properties["block_device_mapping"] != nil
}

// mayBeCloned reports whether disks that were made from one of the cluster's
// images may still need it. Stores clone only raw images, and copy the others.
func (h *observation) mayBeCloned(imageID string) bool {
	return slices.ContainsFunc(h.images, func(i images.Image) bool { return i.ID == imageID && i.DiskFormat == "raw" })
}

func (h *observation) imageItems() (items []sweep.Item) {
	for _, image := range h.images {
		item := h.item(KindImage, image.ID, image.Name, "tag "+h.tag(), func(ctx context.Context) error {
			err := remove(ctx, h.image, "images", image.ID)
			if isConflict(err) {
				return fmt.Errorf("a disk is still cloned from it: %w", err)
			}
			return err
		})
		item.Data = h.describeImage(image)
		if item.Bootstrap = item.Bootstrap && item.Data.Disposable; !item.Bootstrap {
			item.After = every(KindServer)
		}
		items = append(items, item)
		for _, v := range h.servers {
			if !h.ownsServer(v) && v.bootedFrom(image.ID) && h.mayBeCloned(image.ID) {
				items = append(items, dependant(KindServer, v.ID, v.Name, item.Key()))
			}
		}
	}
	return items
}

// describeImage lets only the images go that were made to build the cluster.
func (c *Cloud) describeImage(image images.Image) *sweep.Data {
	data := &sweep.Data{Size: byteSize(image.SizeBytes), Command: c.command("image", "delete", image.ID)}
	other := first(image.Tags, func(tag string) bool { return strings.HasPrefix(tag, ownerKey+"=") && tag != c.tag() })
	switch {
	case other != nil:
		data.Reason, data.Always = "it also has the tag "+*other, true
	case image.Protected:
		data.Reason, data.Always = "it is protected", true
		data.Command = c.command("image", "set", "--unprotected", image.ID) + " && " + data.Command
	case isServerSnapshot(image), image.Name != c.infraID+"-rhcos" && image.Name != c.ignitionImageName():
		data.Reason = "it is not the cluster's boot image, and may be a backup"
	default:
		data.Disposable = true
	}
	return data
}
