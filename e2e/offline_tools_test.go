//go:build e2e && linux

package e2e

import (
	"context"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"provisioner/backends/terraform"
	"provisioner/internal/cluster"
	"provisioner/internal/management"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
	"provisioner/internal/sandbox/sample"
	"provisioner/internal/tools"
)

func TestAMovedToolDirectoryIsEnoughOffline(t *testing.T) {
	t.Parallel()
	if !isolated(t) {
		return
	}
	w := newWorld(t, startAWS(t, moto.Options{}), "")
	s := w.newSite(sandbox.ClusterOptions{Options: sample.Options{ControlPlanes: 1, Zones: []string{"us-east-1a"}}})

	prepared, moved := t.TempDir(), filepath.Join(t.TempDir(), "my tools")
	standInForDownloads(t, prepared)
	// What the connected machine has on PATH stays behind, and must not count.
	bin := t.TempDir()
	noError(t, os.WriteFile(filepath.Join(bin, "cluster-api"), nil, 0o755))
	connected := s.with(tools.DirVariable+"="+prepared, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"), "GOPROXY=off")
	connected.run(0, "tools", "install", "--ignore-path", "--platform=aws")
	noError(t, os.Rename(prepared, moved))
	wantNoLink(t, moved)

	empty := t.TempDir()
	offline := s.with(tools.DirVariable+"="+moved, "PATH="+empty, "HOME="+empty, "XDG_CACHE_HOME=", "XDG_DATA_HOME=",
		"TF_CLI_CONFIG_FILE=", "TF_PLUGIN_CACHE_DIR=")

	// The provider's first requests show that it runs, at a fraction of a cluster's cost.
	allow := s.Cloud.Faults().Inject(faults.Fail(http.StatusForbidden, "UnauthorizedOperation"), faults.Action("CreateVpc"))
	wantText(t, offline.run(4, "apply", "--backend=terraform", "--no-wait").stderr, "creating EC2 VPC", "UnauthorizedOperation")
	allow()
	offline.run(0, "destroy") // which frees the cluster for the other backend

	wantText(t, offline.run(0, "apply", "--backend=capi", "--no-wait").output(), "is built")
}

// standInForDownloads puts this machine's copies where `tools install` puts its
// downloads. No mirror of ours could serve archives with the pinned checksums.
func standInForDownloads(t *testing.T, dir string) {
	store := &tools.Store{Dir: dir, Log: slog.New(slog.DiscardHandler)}
	forTerraform := terraform.Tools(cluster.PlatformAWS, terraform.AWS{}, terraform.Options{}, store.Log)
	etcd, apiServer := management.Programs{}.Tools(store)
	for _, tool := range []tools.Tool{forTerraform[0], etcd, apiServer} {
		local, err := exec.LookPath(tool.Name)
		noError(t, err)
		tool.Install = func(ctx context.Context, dir string) error { return exec.CommandContext(ctx, "cp", local, dir).Run() }
		_, err = store.Install(t.Context(), tool)
		noError(t, err)
	}
}

// wantNoLink fails on what would still resolve here and on no other machine.
func wantNoLink(t *testing.T, dir string) {
	noError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type()&fs.ModeSymlink != 0 {
			t.Errorf("%s is a link", path)
		}
		return err
	}))
}
