//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// shell runs a script as a user would, with more variables given as KEY=VALUE.
func shell(t *testing.T, dir, script string, variables ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "/bin/sh", "-ec", script)
	command.Dir, command.Env = dir, slices.Concat(os.Environ(), variables)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// pathWith is a PATH of dir and of the sandbox's programs: no Go, no checkout.
func pathWith(t *testing.T, dir string) string {
	t.Helper()
	etcd, err := exec.LookPath("etcd")
	noError(t, err)
	return "PATH=" + dir + string(os.PathListSeparator) + filepath.Dir(etcd)
}

func smallLifecycle(backend string) string {
	return "provisioner-sandbox run --zone us-east-1a -- /bin/sh -ec 'provisioner apply --backend=" + backend + " && provisioner destroy'"
}

func TestTheArchiveRunsBothBackendsWithoutGo(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	shell(t, "..", "scripts/dist "+runtime.GOOS+"/"+runtime.GOARCH, "DIST_DIR="+out, "VERSION=v0-test", "DIST_GZIP_LEVEL=1")
	shell(t, out, "shasum -c SHA256SUMS && tar -xzf provisioner_*.tar.gz")
	unpacked := filepath.Join(out, "provisioner_v0-test_"+runtime.GOOS+"_"+runtime.GOARCH)
	wantText(t, shell(t, unpacked, "./provisioner version"), "provisioner v0-test,")

	for _, backend := range []string{"terraform", "capi"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			output := shell(t, t.TempDir(), "! command -v go && "+smallLifecycle(backend),
				pathWith(t, unpacked), "PROVISIONER_TOOLS_DIR="+t.TempDir())
			wantText(t, output, "is up, and its bootstrap machine is gone", "is destroyed")
		})
	}
}

func TestGoInstallFromACloneBuildsTheControllers(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("..")
	noError(t, err)
	work, bin, tools := t.TempDir(), t.TempDir(), t.TempDir()
	shell(t, work, `git clone -q "$URL" clone && cd clone && ! grep -q ^replace go.mod && go install ./cmd/... && cd .. && rm -rf clone`,
		"URL=file://"+checkout, "GOBIN="+bin)

	goRoot := strings.TrimSpace(shell(t, work, "go env GOROOT"))
	output := shell(t, work, smallLifecycle("capi"),
		pathWith(t, bin+string(os.PathListSeparator)+filepath.Join(goRoot, "bin")), "PROVISIONER_TOOLS_DIR="+tools)
	wantText(t, output, "building cluster-api-provider-aws", "is up, and its bootstrap machine is gone", "is destroyed")
}
