package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"provisioner/internal/model"
)

func newTestStore(t *testing.T) *Store {
	t.Setenv("PATH", t.TempDir())
	return &Store{Dir: filepath.Join(t.TempDir(), "my tools"), ReleaseDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
}

func writeProgram(t *testing.T, path string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o755)); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantConfigError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if _, ok := errors.AsType[*model.ConfigError](err); !ok {
		t.Fatalf("got %v, want a configuration error", err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q lacks %q", err, phrase)
		}
	}
}

func TestEachSourceBeatsTheNext(t *testing.T) {
	s, tool := newTestStore(t), Tool{Name: "etcd", Version: "v1"}
	if _, err := s.Find(tool); !errors.Is(err, ErrNotFound) {
		t.Fatalf("got %v", err)
	}
	for _, want := range []Location{
		{tool.pathIn(s.Dir), FromCache},
		{tool.pathIn(filepath.Join(s.ReleaseDir, "tools")), FromRelease},
		{filepath.Join(s.ReleaseDir, "etcd"), FromRelease},
		{filepath.Join(os.Getenv("PATH"), "etcd"), FromPath},
		{filepath.Join(t.TempDir(), "mine"), FromFlag},
	} {
		if writeProgram(t, want.Path); want.Source == FromFlag {
			tool.Path = want.Path
		}
		if got, err := s.Find(tool); got != want || err != nil {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
	tool.Path += "-mistyped"
	_, err := s.Find(tool)
	wantConfigError(t, err, "mine-mistyped")
}

func TestAProgramThatCannotRunNamesTheOverride(t *testing.T) {
	s, tool := newTestStore(t), Tool{Name: "etcd", Version: "v1"}
	if err := os.Chmod(writeProgram(t, tool.pathIn(s.Dir)), 0o644); err != nil {
		t.Fatal(err)
	}
	_, err := s.Ensure(t.Context(), tool)
	wantConfigError(t, err, s.Dir, "noexec", DirVariable)
}

func TestAnInstallLandsWholeAndOnce(t *testing.T) {
	s := newTestStore(t)
	var installs atomic.Int32
	tool := Tool{Name: "etcd", Version: "v1", Install: func(_ context.Context, dir string) error {
		err := os.WriteFile(filepath.Join(dir, "etcd"), nil, 0o755)
		if installs.Add(1) == 1 {
			return errors.New("cut off")
		}
		return err
	}}
	if _, err := s.Ensure(t.Context(), tool); err == nil {
		t.Fatal("a failed install succeeded")
	}
	if _, err := s.Find(tool); !errors.Is(err, ErrNotFound) {
		t.Fatalf("half an install was found: %v", err)
	}
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if _, err := s.Ensure(t.Context(), tool); err != nil {
				t.Error(err)
			}
		})
	}
	if all.Wait(); installs.Load() != 2 {
		t.Errorf("%d installs, want the failed one and one more", installs.Load())
	}
}

func TestDownloadsFromAMirror(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	members := tar.NewWriter(zipped)
	for _, name := range []string{"etcd", "kube-apiserver"} {
		_ = members.WriteHeader(&tar.Header{Name: "controller-tools/envtest/" + name, Size: int64(len(name))})
		_, _ = members.Write([]byte(name))
	}
	if err := errors.Join(members.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	var paths []string
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths = append(paths, r.URL.Path)
		_, _ = w.Write(archive.Bytes())
	}))
	defer mirror.Close()
	t.Setenv(EnvtestMirrorVariable, mirror.URL+"/")
	s := newTestStore(t)

	pinned := s.Envtest("etcd", "")
	if _, err := s.Ensure(t.Context(), pinned); err == nil || !strings.Contains(err.Error(), "not the pinned") {
		t.Errorf("an archive with another checksum gave %v", err)
	}
	if _, err := s.Find(pinned); !errors.Is(err, ErrNotFound) {
		t.Errorf("it was installed all the same: %v", err)
	}
	if want := "/envtest-v1.34.1/envtest-v1.34.1-"; len(paths) != 1 || !strings.HasPrefix(paths[0], want) {
		t.Errorf("asked for %q, want %s...", paths, want)
	}

	sum := fmt.Sprintf("%x", sha512.Sum512(archive.Bytes()))
	for _, name := range []string{"etcd", "kube-apiserver"} {
		path, err := s.Ensure(t.Context(), Tool{Name: name, Version: "v1", Install: s.fromArchive(name, "v1", mirror.URL+"/a.tar.gz", sum)})
		if content, _ := os.ReadFile(path); err != nil || string(content) != name {
			t.Errorf("%s holds %q, %v", name, content, err)
		}
	}
	if len(paths) != 2 {
		t.Errorf("asked for %q, want one download for both programs", paths)
	}
}

func TestBuildingWithoutGoSaysWhatToDo(t *testing.T) {
	s := newTestStore(t)
	program := s.Program("cluster-api", "sigs.k8s.io/cluster-api")
	if !strings.HasPrefix(program.Version, "v1.") {
		t.Errorf("go.mod pins %q", program.Version)
	}
	_, err := s.Ensure(t.Context(), program)
	wantConfigError(t, err, "cluster-api", "install Go")
}
