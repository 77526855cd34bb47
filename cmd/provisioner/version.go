package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

// version is set when a release is linked.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

type versionResult struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func writeVersion(w io.Writer, r *versionResult) {
	fmt.Fprintf(w, "provisioner %s, %s, %s\n", r.Version, r.Go, r.Platform)
}

func versionCommand() command {
	return command{
		name:     "version",
		usage:    "print the version",
		examples: []string{"provisioner version", "provisioner version --output json"},
		run: func(context.Context, *session) (*result, error) {
			return show(&versionResult{currentVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, writeVersion), nil
		},
	}
}
