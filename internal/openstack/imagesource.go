package openstack

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/ulikunitz/xz"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/progress"
)

const (
	gzipMagic  = "\x1f\x8b"
	xzMagic    = "\xfd7zXZ\x00"
	qcow2Magic = "QFI\xfb"

	bufferSize = 1 << 20
)

// imageSource is where the base image comes from.
type imageSource struct {
	url *url.URL
	// digest is the SHA-256 of the uncompressed image, or empty.
	digest string
}

func parseImageSource(source string) (imageSource, error) {
	u, err := url.Parse(source)
	if err != nil || (u.Scheme != "file" && u.Scheme != "http" && u.Scheme != "https") {
		return imageSource{}, model.Refuse("the base image's source is not an http, https or file URL")
	}
	digest := strings.ToLower(u.Query().Get("sha256"))
	if raw, err := hex.DecodeString(digest); err != nil || (digest != "" && len(raw) != sha256.Size) {
		return imageSource{}, model.Refuse("the sha256 parameter of the base image's URL is not 64 hexadecimal digits")
	}
	return imageSource{u, digest}, nil
}

// String leaves out the password and the query, which may hold a signature.
func (s imageSource) String() string { return s.url.Scheme + "://" + s.url.Host + s.url.Path }

// openImageSource streams the base image. A wrong digest is an error in place
// of the end of the stream, so that the upload never completes.
func (c *Cloud) openImageSource(ctx context.Context, d *cluster.Description) (*imageData, error) {
	source, err := parseImageSource(d.OpenStack.Image.Source)
	if err != nil {
		return nil, err
	}
	body, size, err := c.fetch(ctx, source, d.TrustBundle)
	if err != nil {
		return nil, err
	}
	stream := &imageStream{source: source, body: body, hash: sha256.New()}
	stream.transfer = progress.StartTransfer(c.log, "uploading "+source.String(), "bytes", size)

	unpacked, err := decompress(bufio.NewReaderSize(io.TeeReader(body, stream.transfer), bufferSize))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("unpack %s: %w", source, err), stream.Close())
	}
	stream.unpacked = bufio.NewReaderSize(unpacked, bufferSize)
	head, err := stream.unpacked.Peek(len(qcow2Magic))
	switch {
	case err != nil:
		return nil, errors.Join(fmt.Errorf("read %s: %w", source, err), stream.Close())
	case string(head) == qcow2Magic:
		return &imageData{stream, "qcow2"}, nil
	case strings.Contains(source.url.Path, ".qcow2") && source.digest == "":
		// With a digest the bytes are judged by that. Without, this is all
		// that keeps a proxy's error page from becoming the image.
		return nil, errors.Join(model.Refuse("%s is not a qcow2 image", source), stream.Close())
	}
	return &imageData{stream, "raw"}, nil
}

// decompress goes by the content, as openshift-install does: a mirror's URL
// need not end in .gz or .xz.
func decompress(r *bufio.Reader) (io.Reader, error) {
	head, _ := r.Peek(len(xzMagic)) // the next read meets the same error
	switch {
	case bytes.HasPrefix(head, []byte(gzipMagic)):
		return gzip.NewReader(r)
	case bytes.HasPrefix(head, []byte(xzMagic)):
		return xz.NewReader(r)
	}
	return r, nil
}

// fetch opens the source as it is stored. A size of -1 is unknown.
func (c *Cloud) fetch(ctx context.Context, source imageSource, trustBundle string) (io.ReadCloser, int64, error) {
	if source.url.Scheme == "file" {
		info, err := os.Stat(source.url.Path)
		if err != nil || !info.Mode().IsRegular() {
			return nil, 0, model.Refuse("the base image %s is not a file", source.url.Path)
		}
		file, err := os.Open(source.url.Path)
		if err != nil {
			return nil, 0, model.Refuse("read the base image: %w", err)
		}
		return file, info.Size(), nil
	}

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, source.url.String(), nil)
	if err != nil {
		return nil, 0, fmt.Errorf("download %s: %w", source, errors.Unwrap(err))
	}
	reply, err := c.downloadClient(trustBundle).Do(req)
	if err != nil {
		return nil, 0, fmt.Errorf("download %s: %w", source, errors.Unwrap(err)) // the wrapper quotes the query
	}
	if reply.StatusCode == http.StatusOK {
		return reply.Body, reply.ContentLength, nil
	}
	_ = reply.Body.Close()
	if reply.StatusCode < http.StatusInternalServerError && reply.StatusCode != http.StatusTooManyRequests {
		return nil, 0, model.Refuse("download %s: HTTP %s", source, reply.Status)
	}
	return nil, 0, fmt.Errorf("download %s: %w", source, newAPIError(gophercloud.ErrUnexpectedResponseCode{Actual: reply.StatusCode}))
}

// downloadClient trusts a site's own mirror as well as the internet, whatever
// clouds.yaml says about verifying the cloud.
func (c *Cloud) downloadClient(trustBundle string) *http.Client {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(c.credentials.caCert)
	roots.AppendCertsFromPEM([]byte(trustBundle))
	transport := newTransport()
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	transport.DisableCompression, transport.DisableKeepAlives = true, true
	return &http.Client{Transport: transport}
}

type imageStream struct {
	source   imageSource
	body     io.Closer
	unpacked *bufio.Reader
	hash     hash.Hash
	transfer *progress.Transfer
}

func (s *imageStream) Read(p []byte) (int, error) {
	n, err := s.unpacked.Read(p)
	s.hash.Write(p[:n])
	switch {
	case err == nil:
		return n, nil
	case err != io.EOF:
		return n, fmt.Errorf("read %s: %w", s.source, err)
	}
	if got := hex.EncodeToString(s.hash.Sum(nil)); s.source.digest != "" && got != s.source.digest {
		return 0, model.Refuse("the uncompressed SHA-256 of %s is %s, and its URL says %s", s.source, got, s.source.digest)
	}
	return n, io.EOF
}

func (s *imageStream) Close() error {
	s.transfer.End()
	return s.body.Close()
}
