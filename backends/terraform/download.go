package terraform

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/httpclient"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"

	"provisioner/backends/terraform/internal/cli"
	"provisioner/internal/model"
	"provisioner/internal/progress"
)

const (
	pinnedVersion = "1.15.5"
	// hc-install's own limit of 30 s is too short for a slow link.
	downloadTimeout = 20 * time.Minute
	// A download that brings nothing for so long is given up: destroy goes on without it.
	defaultStallTimeout = time.Minute
)

// The SHA-256 of that release's archives. The signature alone would let a
// mirror answer with any other release.
var pinnedSums = map[string]string{
	"darwin_amd64": "3687d07c034b3e7deed5b072cd8ae2b34835bcb139baec3fc4f5fd534dabf5ed",
	"darwin_arm64": "01137660510005b918bba82154866fbeac4393163d8277c2abe861dfb5842c3c",
	"linux_amd64":  "702b2136af6728c8ff037f843dd2dbce2b7ad88786b7381d1d72aefa250f601c",
	"linux_arm64":  "06e7b48de826146c6d9331ba35b13da12332d8392be30d1dd6b789ba4713fff0",
}

// download puts the pinned Terraform into an empty directory.
func (t toolbox) download(ctx context.Context, dir string) error {
	const host = runtime.GOOS + "_" + runtime.GOARCH
	sum := cmp.Or(t.options.archiveSum, pinnedSums[host])
	if sum == "" {
		return model.Refuse("no download is pinned for %s; put terraform or tofu on PATH, or name one with --terraform", host)
	}
	program, err := t.fetchRelease(ctx, dir, sum)
	if err == nil {
		// hc-install reports a program that was unpacked in part as a success.
		_, err = cli.New(ctx, program, dir, cli.Environment(os.Environ()), t.log)
	}
	if err != nil {
		return fmt.Errorf("%w; put terraform or tofu on PATH, or name one with --terraform or a mirror with --terraform-mirror", err)
	}
	// It is its owner's alone so far, and a tool directory may be another user's.
	return os.Chmod(program, 0o755)
}

// fetchRelease returns the program from an archive that has both the signed
// checksum and the given one.
func (t toolbox) fetchRelease(ctx context.Context, dir, sum string) (string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := cmp.Or(t.options.stallTimeout, defaultStallTimeout)
	stall := time.AfterFunc(limit, func() { cancel(fmt.Errorf("nothing arrived for %s", limit)) })
	defer stall.Stop()

	client := httpclient.New()
	archive := &archiveWatcher{next: client.Transport, log: t.log, advanced: func() { stall.Reset(limit) }}
	client.Transport = archive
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
	if archive.body == nil {
		return "", cmp.Or(context.Cause(ctx), err, errors.New("the archive was not seen, so its checksum is unknown"))
	}
	if err := archive.verify(sum); err != nil {
		return "", err
	}
	// hc-install loses the errors of these steps, and then misses the program.
	if missing, ok := errors.AsType[*fs.PathError](err); ok && missing.Op == "chmod" {
		return "", errors.New("the archive came without a Content-Length, does not match its signed checksum, or could not be unpacked")
	}
	return program, err
}

// archiveWatcher stands in for the body of the archive that hc-install reads, to
// hash it and to report the progress.
type archiveWatcher struct {
	next     http.RoundTripper
	log      *slog.Logger
	advanced func()

	body     io.ReadCloser
	digest   hash.Hash
	transfer *progress.Transfer
	// end is what ended the reading: io.EOF if all was read.
	end error
}

func (a *archiveWatcher) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := a.next.RoundTrip(request)
	a.advanced()
	// A mirror chooses the URL, but hc-install unpacks only types with zip in their name.
	if err == nil && response.StatusCode == http.StatusOK && strings.Contains(response.Header.Get("Content-Type"), "zip") {
		a.transfer = progress.StartTransfer(a.log, "downloading Terraform "+pinnedVersion, "bytes", response.ContentLength)
		a.body, a.digest, a.end = response.Body, sha256.New(), nil
		response.Body = a
	}
	return response, err
}

func (a *archiveWatcher) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	a.digest.Write(p[:n])
	a.transfer.Add(int64(n))
	a.advanced()
	a.end = err
	return n, err
}

func (a *archiveWatcher) Close() error {
	a.transfer.End()
	return a.body.Close()
}

func (a *archiveWatcher) verify(sum string) error {
	switch got := hex.EncodeToString(a.digest.Sum(nil)); {
	case got == sum:
		return nil
	case a.end == nil:
		return fmt.Errorf("the archive could not be saved in %s, or did not come as application/zip", os.TempDir())
	case !errors.Is(a.end, io.EOF):
		return fmt.Errorf("the download broke off: %w", a.end)
	default:
		return fmt.Errorf("the archive has the SHA-256 checksum %s, not the pinned %s", got, sum)
	}
}
