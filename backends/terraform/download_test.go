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
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"provisioner/internal/tools"
)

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
			"builds": [{"os": %q, "arch": %q, "filename": "terraform.zip", "url": "https://releases.example.test/terraform.zip"}]}`,
			pinnedVersion, runtime.GOOS, runtime.GOARCH),
		"t_SHA256SUMS": sums, "t_SHA256SUMS.sig": signature.Bytes(), "terraform.zip": archive.Bytes(),
	}, key.String()
}

func mirroredToolbox(t *testing.T, served map[string][]byte, key string) toolbox {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content := served[path.Base(r.URL.Path)]
		w.Header().Set("Content-Type", "application/"+strings.TrimPrefix(path.Ext(r.URL.Path), "."))
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		_, _ = w.Write(content)
	}))
	t.Cleanup(mirror.Close)
	t.Setenv("PATH", t.TempDir())
	log := slog.New(slog.DiscardHandler)
	return toolbox{Options{Mirror: mirror.URL + "/", signingKey: key}, &tools.Store{Dir: filepath.Join(t.TempDir(), "my tools"), Log: log}, log}
}

func TestDownloadIsKeptAndBeatsAnOldProgram(t *testing.T) {
	served, key := release(t, versionScript(pinnedVersion))
	box := mirroredToolbox(t, served, key)
	noError(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "terraform"), []byte(versionScript("1.5.7")), 0o700))
	_, err := box.start(t.Context(), t.TempDir(), nil)
	noError(t, err)
	if kept, _ := filepath.Glob(filepath.Join(box.store.Dir, "*", "terraform")); len(kept) != 1 {
		t.Fatalf("the tool directory holds %v", kept)
	}
	clear(served)
	_, err = box.start(t.Context(), t.TempDir(), nil)
	noError(t, err)

	box.options.Program = "terraform"
	if _, err := box.start(t.Context(), t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), "1.5.7") {
		t.Errorf("an old program that was asked for gave %v", err)
	}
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
		{"another archive", versionScript(pinnedVersion), "terraform.zip", "does not match its signed checksum"},
		{"another signer", versionScript(pinnedVersion), "t_SHA256SUMS.sig", "unable to verify checksums signature"},
		{"a program that does not run", "\x7fELF", "", "exec format error"},
	} {
		t.Run(c.name, func(t *testing.T) {
			served, key := release(t, c.program)
			served[c.replaced] = other[c.replaced]
			box := mirroredToolbox(t, served, key)
			if _, err := box.start(t.Context(), t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if left, _ := filepath.Glob(filepath.Join(box.store.Dir, "*", "*")); len(left) > 0 {
				t.Errorf("the tool directory holds %v", left)
			}
		})
	}
}
