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
	client := httpclient.New()
	watcher := &archiveWatcher{next: client.Transport, log: t.log}
	client.Transport = watcher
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
	if watcher.archive == nil {
		return "", cmp.Or(err, errors.New("the archive was not seen, so its checksum is unknown"))
	}
	if err := watcher.archive.verify(sum); err != nil {
		return "", err
	}
	// hc-install loses the errors of these steps, and then misses the program.
	if missing, ok := errors.AsType[*fs.PathError](err); ok && missing.Op == "chmod" {
		return "", errors.New("the archive came without a Content-Length, does not match its signed checksum, or could not be unpacked")
	}
	return program, err
}

// archiveWatcher keeps track of the archive that hc-install reads.
type archiveWatcher struct {
	next    http.RoundTripper
	log     *slog.Logger
	archive *archiveBody
}

func (w *archiveWatcher) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	// A mirror chooses the URL, but hc-install unpacks only types with zip in their name.
	if err == nil && response.StatusCode == http.StatusOK && strings.Contains(response.Header.Get("Content-Type"), "zip") {
		transfer := progress.StartTransfer(w.log, "downloading Terraform "+pinnedVersion, "bytes", response.ContentLength)
		w.archive = &archiveBody{body: response.Body, digest: sha256.New(), transfer: transfer}
		response.Body = w.archive
	}
	return response, err
}

// archiveBody hashes what is read from it, and reports the progress.
type archiveBody struct {
	body     io.ReadCloser
	digest   hash.Hash
	transfer *progress.Transfer
	// end is what ended the reading: io.EOF if all was read.
	end error
}

func (a *archiveBody) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	a.digest.Write(p[:n])
	a.transfer.Add(int64(n))
	a.end = err
	return n, err
}

func (a *archiveBody) Close() error {
	a.transfer.End()
	return a.body.Close()
}

func (a *archiveBody) verify(sum string) error {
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
