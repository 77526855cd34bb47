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

// NewCloud returns a project of the test's own, which the caller closes. Where
// OpenStack is not installed it skips the test, or in CI fails it.
func NewCloud(t testing.TB, options oscloud.Options) *oscloud.Cloud {
	t.Helper()
	l, err := shared()
	if errors.Is(err, lab.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip("SKIPPED: ", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	cloud, err := oscloud.New(t.Context(), l, options)
	if err != nil {
		t.Fatal(err)
	}
	return cloud
}
