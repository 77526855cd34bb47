//go:build e2e

package terraform

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"provisioner/backends/terraform/internal/awsmodule"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/tools"
	"provisioner/internal/workdir"
)

// Terraform unpacks a mirror's archive just as it does a download.
func TestAFetchedProviderServesBothProgramsOffline(t *testing.T) {
	p, mirror := awsmodule.Module{}.Provider(), t.TempDir()
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	entry, err := zipper.Create("terraform-provider-aws_v" + p.Version + "_x5")
	noError(t, err)
	_, err = entry.Write([]byte("init does not run it"))
	noError(t, errors.Join(err, zipper.Close()))
	packed := fmt.Sprintf("registry.terraform.io/hashicorp/aws/terraform-provider-aws_%s_%s_%s.zip", p.Version, runtime.GOOS, runtime.GOARCH)
	noError(t, workdir.WriteTree(mirror, files{
		packed:        archive.Bytes(),
		"terraformrc": fmt.Appendf(nil, "provider_installation {\n filesystem_mirror { path = %q }\n}\n", mirror),
	}))
	t.Setenv("TF_CLI_CONFIG_FILE", filepath.Join(mirror, "terraformrc"))
	t.Setenv("TF_PLUGIN_CACHE_DIR", "")
	t.Setenv(tools.DirVariable, filepath.Join(t.TempDir(), "my [tools]"))

	for _, program := range []string{"terraform", "tofu"} {
		noError(t, preflight(t, program))
		noError(t, os.RemoveAll(filepath.Join(mirror, packed)))
	}

	// The mirror is empty by now.
	t.Setenv(tools.DirVariable, t.TempDir())
	for _, program := range []string{"terraform", "tofu"} {
		wantError(t, preflight(t, program), "provisioner tools install")
	}
}

func preflight(t *testing.T, program string) error {
	b, err := New(cloud.Job{
		Identity: cluster.Identity{Platform: cluster.PlatformAWS, Region: "us-east-1"}, Cloud: fakeCloud{},
		DataDir: filepath.Join(t.TempDir(), "my [cluster]"), Log: slog.New(slog.DiscardHandler),
	}, AWS{}, Options{Program: program})
	noError(t, err)
	return errors.Join(b.Preflight(t.Context()), b.Close())
}
