// Package labtest gives all the tests of a program one OpenStack lab.
package labtest

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"provisioner/internal/sandbox/lab"
	"provisioner/internal/sandbox/oscloud"
)

// shared is never closed: a lab that we started ends with this process.
var shared = sync.OnceValues(func() (*lab.Lab, error) {
	if dir := os.Getenv(lab.Variable); dir != "" {
		return lab.Open(dir)
	}
	return lab.Start(context.Background())
})

// open skips the test where OpenStack is not installed, or in CI fails it.
func open(t testing.TB) *lab.Lab {
	t.Helper()
	l, err := shared()
	if errors.Is(err, lab.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip("SKIPPED: ", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// Env returns the variable, as KEY=VALUE, with which provisioner-sandbox uses the lab too.
func Env(t testing.TB) string {
	t.Helper()
	return lab.Variable + "=" + open(t).Dir()
}

// NewCloud returns a project of the test's own, which the caller closes.
func NewCloud(t testing.TB, options oscloud.Options) *oscloud.Cloud {
	t.Helper()
	cloud, err := oscloud.New(t.Context(), open(t), options)
	if err != nil {
		t.Fatal(err)
	}
	return cloud
}
