package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"provisioner/internal/sandbox/lab"
)

func wantFailure(t *testing.T, message string, args ...string) {
	t.Helper()
	var stdout, stderr strings.Builder
	code := run(t.Context(), append([]string{"provisioner-sandbox"}, args...), &stdout, &stderr)
	if code != 1 || !strings.Contains(stderr.String(), message) {
		t.Errorf("%q: exit %d with %q, want 1 with %q", args, code, stderr.String(), message)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	wantFailure(t, "name a command", "run")
	wantFailure(t, `no scenario "sunny"`, "run", "--scenario=sunny", "--", "true")
	wantFailure(t, `unknown platform "gcp"`, "run", "--platform=gcp", "--", "true")
	wantFailure(t, `unexpected argument "more"`, "assets", "--to", t.TempDir(), "more")
	wantFailure(t, "metadata.json", "assets", "--to", t.TempDir(), "--manifests", t.TempDir())
	wantFailure(t, "leave out --zone", "assets", "--to", t.TempDir(), "--manifests", t.TempDir(), "--zone=a")
}

func TestALabThatFailsToStartSaysWhy(t *testing.T) {
	// This stands in for both runs of the lab's script. The second gets the lab's directory.
	const bash = `#!/bin/sh
[ "$4" != installed ] || exit 0
case $3 in /tmp/openstack-lab-*) rm -r "$3" ;; esac
echo "keystone did not start" >&2
exit 3
`
	bin := t.TempDir()
	if err := os.WriteFile(filepath.Join(bin, "bash"), []byte(bash), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv(lab.Variable, "")
	wantFailure(t, "keystone did not start", "run", "--platform=openstack", "--", "true")
}
