package openstack

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ulikunitz/xz"

	"provisioner/internal/cluster"
)

const testImage = qcow2Magic + " and the rest of a disk"

func packed(t *testing.T, content, format string) []byte {
	t.Helper()
	var out bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&out)
	switch format {
	case "":
		return []byte(content)
	case "xz":
		var err error
		w, err = xz.NewWriter(&out)
		noError(t, err)
	}
	_, err := io.WriteString(w, content)
	noError(t, err)
	noError(t, w.Close())
	return out.Bytes()
}

func mirror(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}

func serving(content []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }
}

func digestOf(content string) string {
	return fmt.Sprintf("?sha256=%x", sha256.Sum256([]byte(content)))
}

func withSource(source string) *cluster.Description {
	d := testDescription()
	d.OpenStack.Image.Source = source
	return d
}

func (f *fake) wantOneImage(content, format string) fields {
	f.t.Helper()
	all := f.stored["image/images"]
	if len(all) != 1 || all[0]["content"] != content || all[0]["disk_format"] != format || all[0]["visibility"] != "private" {
		f.t.Fatalf("want one private %s image of %q, got %v", format, content, all)
	}
	return all[0]
}

func TestBaseImageIsUnpackedAndUploadedOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "a disk.raw")
	noError(t, os.WriteFile(file, []byte("raw bytes"), 0o600))
	for name, c := range map[string]struct{ source, content, format string }{
		"gzip":  {mirror(t, serving(packed(t, testImage, "gz"))) + "/r.qcow2.gz" + digestOf(testImage), testImage, "qcow2"},
		"xz":    {mirror(t, serving(packed(t, testImage, "xz"))) + "/r.qcow2.xz" + digestOf(testImage), testImage, "qcow2"},
		"plain": {mirror(t, serving([]byte(testImage))), testImage, "qcow2"},
		"file":  {"file://" + file + digestOf("raw bytes"), "raw bytes", "raw"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			cloud, d := f.open(), withSource(c.source)
			noError(t, cloud.Prepare(t.Context(), d))
			noError(t, cloud.Prepare(t.Context(), d))
			if image := f.wantOneImage(c.content, c.format); d.OpenStack.ControlPlane[0].ImageID != image["id"] || len(f.callsLike("POST image")) != 1 {
				t.Errorf("the server got image %q after %v", d.OpenStack.ControlPlane[0].ImageID, f.callsLike("POST image"))
			}
		})
	}
}

func TestABadSourceLeavesNoImage(t *testing.T) {
	whole := packed(t, testImage, "gz")
	for want, source := range map[string]string{
		"and its URL says":      mirror(t, serving(whole)) + "/r.gz" + digestOf("another") + "&signature=hidden",
		"unexpected EOF":        mirror(t, serving(whole[:len(whole)-6])) + "/r.gz",
		"is not a qcow2 image":  mirror(t, serving([]byte("<html>Blocked</html>"))) + "/r.qcow2.gz",
		"HTTP 404 Not Found":    mirror(t, http.NotFound) + "/r?signature=hidden",
		"64 hexadecimal digits": "file:///r?sha256=abc",
		"is not a file":         "file://" + t.TempDir(),
	} {
		t.Run(want, func(t *testing.T) {
			f := newFake(t)
			err := f.open().Prepare(t.Context(), withSource(source))
			wantError(t, err, want)
			if len(f.left()) > 0 || strings.Contains(fmt.Sprint(err), "hidden") {
				t.Errorf("left %v after: %v", f.left(), err)
			}
		})
	}
}

func TestAnUnfinishedUploadIsRedone(t *testing.T) {
	f := newFake(t)
	f.add("image/images",
		`{"name": "rhcos", "tags": ["$TAG"], "status": "saving"}`,
		`{"name": "rhcos", "tags": ["$TAG"], "status": "active", "content": "cut short"}`)
	c := f.open()
	var uploads atomic.Int32
	f.intercept = func(call string, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if !strings.HasSuffix(call, "/file") {
			serve(w, r)
			return
		}
		switch uploads.Add(1) {
		case 1:
			dropReply(r, serve)
		case 2: // the client logs in again and sends what is left of the stream
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			serve(w, r)
		}
	}
	noError(t, c.Prepare(t.Context(), withSource(mirror(t, serving([]byte(testImage))))))
	f.wantOneImage(testImage, "qcow2")
}

func TestAStalledUploadIsGivenUp(t *testing.T) {
	for name, source := range map[string]http.HandlerFunc{
		"by the source": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"by Glance":     serving([]byte(testImage)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t)
			f.intercept = func(call string, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				if strings.HasSuffix(call, "/file") {
					<-t.Context().Done()
					return
				}
				serve(w, r)
			}
			c := f.open()
			c.stallLimit = 100 * time.Millisecond
			wantError(t, c.Prepare(t.Context(), withSource(mirror(t, source))), "nothing moved for 100ms")
			if left := f.left(); len(left) > 0 {
				t.Errorf("left %v", left)
			}
		})
	}
}

func TestTheBaseImageIsStreamed(t *testing.T) {
	const size = 64 << 20
	source := mirror(t, func(w http.ResponseWriter, _ *http.Request) {
		block := make([]byte, 1<<16)
		for range size / len(block) {
			_, _ = w.Write(block)
		}
	})
	noError(t, newFake(t).open().readImageSource(t.Context(), withSource(source), func(data io.Reader, _ string) error {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		n, err := io.Copy(io.Discard, data)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; n != size || allocated > size/4 {
			t.Errorf("read %d bytes and allocated %d", n, allocated)
		}
		return err
	}))
}

func TestStageBootstrapIssuesAFreshTokenForThePublicEndpoint(t *testing.T) {
	f := newFake(t)
	c := f.open()
	c.availability = "internal"
	noError(t, c.connectServices())
	c.image.ResourceBase = f.URL + "/image/v3/"
	for i, ignition := range []string{"first", "first", "second"} {
		userData, err := c.StageBootstrap(t.Context(), testDescription(), []byte(ignition))
		noError(t, err)
		image := f.wantOneImage(ignition, "raw")
		for _, want := range []string{fmt.Sprintf(`"token-number-%d"`, i+2), fmt.Sprintf(`"%s/image/v2/images/%s/file"`, f.URL, image["id"])} {
			if !strings.Contains(string(userData), want) {
				t.Errorf("the user data lacks %s: %s", want, userData)
			}
		}
	}
	if made := f.callsLike("POST image"); len(made) != 2 {
		t.Errorf("want an upload for each content, got %v", made)
	}
}
