package terraform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/httpclient"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/internal/progress"
)

const (
	pinnedVersion = "1.15.5"
	// hc-install's own limit of 30 s is too short for a slow link.
	downloadTimeout = 20 * time.Minute
)

// download puts the pinned Terraform, verified by its signed checksum, into an
// empty directory.
func (t toolbox) download(ctx context.Context, dir string) error {
	client := httpclient.New()
	client.Transport = &meteredTransport{next: client.Transport, log: t.log}
	release := &releases.ExactVersion{
		Product:          product.Terraform,
		Version:          version.Must(version.NewVersion(pinnedVersion)),
		InstallDir:       dir,
		Timeout:          downloadTimeout,
		ApiBaseURL:       strings.TrimRight(t.options.Mirror, "/"),
		ArmoredPublicKey: t.options.signingKey,
		HTTPClient:       client,
	}
	program, err := release.Install(ctx)
	// hc-install loses the errors of these steps, and then misses the program.
	if missing, ok := errors.AsType[*fs.PathError](err); ok && missing.Op == "chmod" && ctx.Err() == nil {
		err = errors.New("the archive broke off, does not match its signed checksum, or could not be unpacked")
	}
	if err == nil {
		// A program that was unpacked in part is reported as a success.
		_, err = cli.New(ctx, program, dir, cli.Environment(os.Environ()), t.log)
	}
	if err != nil {
		return fmt.Errorf("%w; put terraform or tofu on PATH, or name one with --terraform or a mirror with --terraform-mirror", err)
	}
	return nil
}

// meteredTransport reports the progress of an archive's download.
type meteredTransport struct {
	next http.RoundTripper
	log  *slog.Logger
}

func (m *meteredTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := m.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK && strings.HasSuffix(request.URL.Path, ".zip") {
		transfer := progress.StartTransfer(m.log, "downloading Terraform "+pinnedVersion, "bytes", response.ContentLength)
		response.Body = &meteredBody{io.TeeReader(response.Body, transfer), response.Body, transfer}
	}
	return response, err
}

type meteredBody struct {
	io.Reader
	body     io.Closer
	transfer *progress.Transfer
}

func (m *meteredBody) Close() error {
	m.transfer.End()
	return m.body.Close()
}
