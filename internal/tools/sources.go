package tools

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/samber/lo"
	"golang.org/x/mod/modfile"

	"provisioner"
	"provisioner/internal/model"
	"provisioner/internal/process"
	"provisioner/internal/progress"
)

// EnvtestMirrorVariable names a server that stands in for envtest's releases.
const EnvtestMirrorVariable = "PROVISIONER_ENVTEST_MIRROR"

const (
	envtestVersion  = "v1.34.1"
	envtestReleases = "https://github.com/kubernetes-sigs/controller-tools/releases/download"
	downloadTimeout = 30 * time.Minute
	largestArchive  = 1 << 30
)

// From envtest-releases.yaml of sigs.k8s.io/controller-tools v0.20.1.
var envtestSHA512 = map[string]string{
	"darwin-amd64": "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
	"darwin-arm64": "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
	"linux-amd64":  "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
	"linux-arm64":  "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
}

// Envtest returns etcd or kube-apiserver, from envtest's pinned release.
func (s *Store) Envtest(name, flagValue string) Tool {
	host := runtime.GOOS + "-" + runtime.GOARCH
	base := strings.TrimSuffix(cmp.Or(os.Getenv(EnvtestMirrorVariable), envtestReleases), "/")
	url := fmt.Sprintf("%s/envtest-%s/envtest-%[2]s-%s.tar.gz", base, envtestVersion, host)
	t := Tool{Name: name, Version: "envtest-" + envtestVersion, Path: flagValue}
	if sum, pinned := envtestSHA512[host]; pinned {
		t.Install = s.fromArchive(name, t.Version+"-"+host, url, sum)
	}
	return t
}

// fromArchive installs one member of an archive. The archive is kept, since
// it holds more than one tool.
func (s *Store) fromArchive(member, version, url, sum string) func(context.Context, string) error {
	archive := Tool{Name: "archive.tar.gz", Version: version, Data: true}
	archive.Install = func(ctx context.Context, dir string) error {
		return download(ctx, s.Log, url, sum, filepath.Join(dir, archive.Name))
	}
	return func(ctx context.Context, dir string) error {
		file, err := s.Install(ctx, archive)
		if err != nil {
			return fmt.Errorf("%w; without a way to download, put %s on PATH or set %s", err, member, EnvtestMirrorVariable)
		}
		return extract(file, member, dir)
	}
}

func download(ctx context.Context, log *slog.Logger, url, sum, to string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	request, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	client := retryablehttp.NewClient()
	client.Logger, client.RetryMax = nil, 2
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", request.URL.Redacted(), reply.Status)
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	transfer := progress.StartTransfer(log, "downloading "+path.Base(url), "bytes", reply.ContentLength)
	defer transfer.End()
	hash := sha512.New()
	_, err = io.Copy(io.MultiWriter(file, hash, transfer), io.LimitReader(reply.Body, largestArchive))
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("download %s: %w", request.URL.Redacted(), err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("%s has the SHA-512 checksum %s, not the pinned %s", request.URL.Redacted(), got, sum)
	}
	return nil
}

func extract(archive, member, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("read %s: %w", archive, err)
	}
	for members := tar.NewReader(unzipped); ; {
		header, err := members.Next()
		if err != nil {
			return fmt.Errorf("find %s in %s: %w", member, archive, err)
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == member {
			return WriteProgram(filepath.Join(dir, member), members)
		}
	}
}

// Module is a Go module, named by a tool directive of our go.mod, whose root
// package is a program.
type Module string

// Version returns the version that our go.mod pins.
func (m Module) Version() string {
	file := lo.Must(modfile.ParseLax("go.mod", lo.Must(provisioner.ModuleFiles.ReadFile("go.mod")), nil)) // embedded
	for _, required := range file.Require {
		if required.Mod.Path == string(m) {
			return required.Mod.Version
		}
	}
	return "unknown"
}

// Program returns the module's program, which is built with the user's Go.
func (s *Store) Program(name string, m Module) Tool {
	return Tool{Name: name, Version: m.Version(), Install: withGo(func(dir string, run goCommand) error {
		fetching := progress.StartWait(s.Log, "the sources of "+name)
		var packages bytes.Buffer
		err := run(&packages, "list", "-deps", string(m))
		fetching.End()
		if err != nil {
			return err
		}
		total := bytes.Count(packages.Bytes(), []byte("\n")) - bytes.Count(packages.Bytes(), []byte("go: "))
		build := progress.StartTransfer(s.Log, "building "+name+", just this once", "packages", int64(total))
		defer build.End()
		err = run(lineCounter{build}, "build", "-v", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(dir, name), string(m))
		if err == nil {
			build.Fill() // go does not name the packages that were in its cache
		}
		return err
	})}
}

// FromSource returns a data file that derive computes from the module's files.
// The revision must change whenever derive's result does.
func (m Module) FromSource(name, revision string, derive func(source fs.FS) ([]byte, error)) Tool {
	return Tool{Name: name, Version: m.Version() + "-" + revision, Data: true, Install: withGo(func(dir string, run goCommand) error {
		if err := run(nil, "mod", "download", string(m)); err != nil {
			return err
		}
		var output bytes.Buffer
		if err := run(&output, "list", "-m", "-f", "{{.Dir}}", string(m)); err != nil {
			return err
		}
		lines := strings.Split(strings.TrimSpace(output.String()), "\n")
		content, err := derive(os.DirFS(lines[len(lines)-1]))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, name), content, 0o644)
	})}
}

type goCommand func(output io.Writer, args ...string) error

// withGo gives install a go command that sees our pins and their checksums.
func withGo(install func(dir string, run goCommand) error) func(context.Context, string) error {
	return func(ctx context.Context, dir string) error {
		goPath, err := exec.LookPath("go")
		if err != nil {
			return model.Refuse("it comes from a Go module and go is not on PATH; install Go, use a release archive, "+
				"or set %s to a directory that `provisioner tools install` filled", DirVariable)
		}
		module := filepath.Join(dir, "module")
		defer os.RemoveAll(module)
		if err := os.CopyFS(module, provisioner.ModuleFiles); err != nil {
			return err
		}
		env := append(process.EnvWithout("GOOS=", "GOARCH="), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-mod=readonly -buildvcs=false")
		return install(dir, func(output io.Writer, args ...string) error {
			return process.Run(ctx, process.Spec{Name: "go " + args[0], Path: goPath, Args: args, Env: env, Dir: module, Output: output})
		})
	}
}

// lineCounter counts the packages that "go build -v" names, one for each Write.
type lineCounter struct{ transfer *progress.Transfer }

func (c lineCounter) Write(line []byte) (int, error) {
	c.transfer.Add(1)
	return len(line), nil
}
