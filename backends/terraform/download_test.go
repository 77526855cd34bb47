package terraform

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"provisioner/backends"
	"provisioner/internal/tools"
)

// archiveName ends the archive's URL, which need not look like a file's.
const archiveName = "download"

func versionScript(version string) string {
	return "#!/bin/sh\necho '{\"terraform_version\": \"" + version + "\"}'\n"
}

// release returns the files of a signed release by name, and the public key.
func release(t *testing.T, program string) (map[string][]byte, string) {
	t.Helper()
	var archive, signature, key bytes.Buffer
	zipper := zip.NewWriter(&archive)
	entry, err := zipper.Create("terraform")
	noError(t, err)
	_, err = entry.Write([]byte(program))
	noError(t, errors.Join(err, zipper.Close()))

	sums := fmt.Appendf(nil, "%x  terraform.zip\n", sha256.Sum256(archive.Bytes()))
	signer, err := openpgp.NewEntity("releases", "", "releases@example.test", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	noError(t, err)
	armored, err := armor.Encode(&key, openpgp.PublicKeyType, nil)
	noError(t, err)
	noError(t, errors.Join(signer.Serialize(armored), armored.Close(), openpgp.DetachSign(&signature, signer, bytes.NewReader(sums), nil)))

	return map[string][]byte{
		"index.json": fmt.Appendf(nil, `{"name": "terraform", "version": %q, "shasums": "t_SHA256SUMS", "shasums_signature": "t_SHA256SUMS.sig",
			"builds": [{"os": %q, "arch": %q, "filename": "terraform.zip", "url": "https://releases.example.test/%s"}]}`,
			pinnedVersion, runtime.GOOS, runtime.GOARCH, archiveName),
		"t_SHA256SUMS": sums, "t_SHA256SUMS.sig": signature.Bytes(), archiveName: archive.Bytes(),
	}, key.String()
}

// startMirror returns its URL. Of the archive it sends what part returns.
func startMirror(t *testing.T, served map[string][]byte, part func(archive []byte) []byte) string {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		content := served[name]
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		if name == archiveName {
			w.Header().Set("Content-Type", "application/zip")
			content = part(content)
		}
		_, _ = w.Write(content)
	}))
	t.Cleanup(mirror.Close)
	return mirror.URL + "/"
}

// mirroredToolbox pins the archive that is served.
func mirroredToolbox(t *testing.T, served map[string][]byte, key string) toolbox {
	t.Setenv("PATH", t.TempDir())
	log := slog.New(slog.DiscardHandler)
	options := Options{Mirror: startMirror(t, served, bytes.Clone), signingKey: key, archiveSum: fmt.Sprintf("%x", sha256.Sum256(served[archiveName]))}
	return toolbox{options, &tools.Store{Dir: filepath.Join(t.TempDir(), "my tools"), Log: log}, log}
}

func TestDownloadIsKeptAndBeatsAnOldProgram(t *testing.T) {
	served, key := release(t, versionScript(pinnedVersion))
	box := mirroredToolbox(t, served, key)
	noError(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "terraform"), []byte(versionScript("1.5.7")), 0o700))
	_, err := box.start(t.Context(), t.TempDir(), nil)
	noError(t, err)
	kept, _ := filepath.Glob(filepath.Join(box.store.Dir, "*", "terraform"))
	if len(kept) != 1 {
		t.Fatalf("the tool directory holds %v", kept)
	}
	if info, err := os.Stat(kept[0]); err != nil || info.Mode() != 0o755 {
		t.Errorf("other users cannot run the program: %v, %v", info, err)
	}
	clear(served)
	_, err = box.start(t.Context(), t.TempDir(), nil)
	noError(t, err)

	box.options.Program = "terraform"
	_, err = box.start(t.Context(), t.TempDir(), nil)
	wantError(t, err, "1.5.7")
}

func TestOpenTofuOnPathSparesTheDownload(t *testing.T) {
	box := mirroredToolbox(t, nil, "")
	noError(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "tofu"), []byte(versionScript("1.11.5")), 0o700))
	_, err := box.start(t.Context(), t.TempDir(), nil)
	noError(t, err)
}

func TestBadDownloadLeavesNothing(t *testing.T) {
	other, _ := release(t, versionScript("9.9.9"))
	for _, c := range []struct{ name, program, replaced, want string }{
		{"another archive", versionScript(pinnedVersion), archiveName, "does not match its signed checksum"},
		{"another signer", versionScript(pinnedVersion), "t_SHA256SUMS.sig", "unable to verify checksums signature"},
		{"a program that does not run", "\x7fELF", "", "exec format error"},
	} {
		t.Run(c.name, func(t *testing.T) {
			served, key := release(t, c.program)
			served[c.replaced] = other[c.replaced]
			wantNothingInstalled(t, mirroredToolbox(t, served, key), c.want)
		})
	}
}

func TestASignedArchiveWithAnotherChecksumIsNeverRun(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "ran")
	served, key := release(t, versionScript(pinnedVersion)+": >'"+trace+"'\n")
	box := mirroredToolbox(t, served, key)
	box.options.archiveSum = ""
	wantNothingInstalled(t, box, "not the pinned "+pinnedSums[runtime.GOOS+"_"+runtime.GOARCH])
	if _, err := os.Stat(trace); err == nil {
		t.Error("its program ran")
	}
}

func TestADownloadThatBreaksOffSaysSo(t *testing.T) {
	served, key := release(t, versionScript(pinnedVersion))
	box := mirroredToolbox(t, served, key)
	box.options.Mirror = startMirror(t, served, func(archive []byte) []byte { return archive[:len(archive)/2] })
	wantNothingInstalled(t, box, "the download broke off: unexpected EOF")
}

func wantNothingInstalled(t *testing.T, box toolbox, phrase string) {
	t.Helper()
	_, err := box.start(t.Context(), t.TempDir(), nil)
	wantError(t, err, phrase)
	if left, _ := filepath.Glob(filepath.Join(box.store.Dir, "*", "*")); len(left) > 0 {
		t.Errorf("the tool directory holds %v", left)
	}
}

// Destroy wants Terraform only to lock a shared state and to empty it, and goes on after any error but ErrLocked.
func TestADownloadThatFailsOrStallsDoesNotHoldUpDestroy(t *testing.T) {
	served, key := release(t, versionScript(pinnedVersion))
	for _, c := range []struct{ stallsAt, want string }{
		{"", "404"},
		{"index.json", "nothing arrived for 500ms"},
		{archiveName, "the download broke off: nothing arrived for 500ms"},
	} {
		var requests atomic.Int32
		mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			switch name := path.Base(r.URL.Path); {
			case c.stallsAt == "":
				http.NotFound(w, r)
			case name != c.stallsAt:
				w.Header().Set("Content-Type", "application/json")
				_, _ = w.Write(served[name])
			case name == archiveName:
				w.Header().Set("Content-Type", "application/zip")
				_ = http.NewResponseController(w).Flush()
				fallthrough
			default:
				<-r.Context().Done()
			}
		}))
		t.Cleanup(mirror.Close)
		r := newRig(t, "", Options{StateBackend: "s3", Mirror: mirror.URL, signingKey: key, stallTimeout: 500 * time.Millisecond})
		var log strings.Builder
		r.options.Program, r.job.Log = "", slog.New(slog.NewTextHandler(&log, nil))
		t.Setenv("PATH", t.TempDir())

		err := r.Lock(t.Context(), "", nil)
		if wantError(t, err, c.want); errors.Is(err, backends.ErrLocked) {
			t.Errorf("%v would refuse the destroy", err)
		}
		asked := requests.Load()
		noError(t, errors.Join(r.Suspend(t.Context()), r.Forget(t.Context())))
		if requests.Load() != asked || !strings.Contains(log.String(), "was not emptied") {
			t.Errorf("%d more requests were made, and the log is %q", requests.Load()-asked, &log)
		}
	}
}
