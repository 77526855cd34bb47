//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// outsideProgram builds a program of testdata/library in a module of its own, offline.
func outsideProgram(t *testing.T, name string) string {
	t.Helper()
	checkout, err := filepath.Abs("..")
	noError(t, err)
	module := t.TempDir()
	noError(t, os.CopyFS(module, os.DirFS(filepath.Join(checkout, "testdata", "library", name))))
	// Our own lists stand in for `go mod tidy`, which needs the network.
	for _, file := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(checkout, file))
		noError(t, err)
		own := fmt.Sprintf("module example.com/mine\n\nrequire provisioner v0.0.0\n\nreplace provisioner => %q\n", checkout)
		noError(t, os.WriteFile(filepath.Join(module, file), []byte(strings.Replace(string(content), "module provisioner\n", own, 1)), 0o600))
	}
	build := exec.Command("go", "build", "-o", "program", ".")
	build.Dir, build.Env = module, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", name, err, output)
	}
	return filepath.Join(module, "program")
}

func TestAnOutsideProgramRunsItsOwnBackend(t *testing.T) {
	t.Parallel()
	output, err := exec.Command(outsideProgram(t, "backend"), t.TempDir()).CombinedOutput()
	if want := "built master-0 with mine\nremoved 1 and left 0\n"; err != nil || string(output) != want {
		t.Errorf("got %v and %q, want %q", err, output, want)
	}
}

// LIBRARY_BACKEND=terraform runs the slower backend.
func TestAnOutsideProgramUsesTheClient(t *testing.T) {
	t.Parallel()
	program, backend := outsideProgram(t, "client"), cmp.Or(os.Getenv("LIBRARY_BACKEND"), "capi")
	s, before := pair{backend, "aws", smallOnAWS}.newSite(t, false)
	command := exec.Command(program, s.dir, backend)
	command.Env = s.env
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	s.wantNoSecret("the program's output", string(output))
	wantText(t, string(output), "provision succeeded", pairInfraID+" is up on "+backend, pairInfraID+"-master-0 running", "destroy succeeded")
	// The program keeps the data that the cluster made, and nothing else.
	wantText(t, s.run(0, "destroy", "--dry-run").stdout, "only data was found")
	s.run(0, "destroy", "--include-data")
	s.wantCloud(before, "after the data went too")

	// By its ID, the cluster is looked for in the cloud, and nothing is written.
	state := t.TempDir()
	byID := s.with("XDG_STATE_HOME="+state).run(0, "status", "--infra-id", neighbourInfraID, "--region", "us-east-1", "--output", "json")
	var got struct {
		Result struct{ Live, Found bool }
	}
	noError(t, json.Unmarshal([]byte(byID.stdout), &got))
	if written, _ := os.ReadDir(state); !got.Result.Live || !got.Result.Found || len(written) > 0 {
		t.Errorf("status of the neighbour wrote %v and gave %s", written, byID.stdout)
	}
	wantText(t, s.run(0, "status", "--infra-id", pairInfraID, "--region", "us-east-1").stdout, "has no infrastructure in")
}
