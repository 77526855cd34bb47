package tools

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"

	"provisioner"
	"provisioner/internal/model"
	"provisioner/internal/process"
	"provisioner/internal/progress"
)

// Module is a Go module, named by a tool directive of our go.mod, whose root
// package is a program.
type Module string

// Version returns the version that our go.mod pins.
func (m Module) Version() string {
	text, _ := provisioner.ModuleFiles.ReadFile("go.mod") // embedded
	if file, err := modfile.ParseLax("go.mod", text, nil); err == nil {
		for _, required := range file.Require {
			if required.Mod.Path == string(m) {
				return required.Mod.Version
			}
		}
	}
	return "unknown"
}

// Program returns the module's program, which is built with the user's Go.
func (s *Store) Program(name string, m Module) Tool {
	return Tool{Name: name, Version: m.Version(), Install: func(ctx context.Context, dir string) error {
		return inModule(dir, func(run goCommand) error {
			fetching := progress.StartWait(s.Log, "the sources of "+name)
			var packages bytes.Buffer
			err := run(ctx, &packages, "list", "-deps", string(m))
			fetching.End()
			if err != nil {
				return err
			}
			total := bytes.Count(packages.Bytes(), []byte("\n")) - bytes.Count(packages.Bytes(), []byte("go: "))
			build := progress.StartTransfer(s.Log, "building "+name+", just this once", "packages", int64(total))
			defer build.End()
			err = run(ctx, lineCounter{build}, "build", "-v", "-trimpath", "-ldflags=-s -w", "-o", filepath.Join(dir, name), string(m))
			if err == nil {
				build.Fill() // go does not name the packages that were in its cache
			}
			return err
		})
	}}
}

// FromSource returns a data file that derive computes from the module's files.
// The revision must change whenever derive's result does.
func (m Module) FromSource(name, revision string, derive func(source fs.FS) ([]byte, error)) Tool {
	return Tool{Name: name, Version: m.Version() + "-" + revision, Data: true, Install: func(ctx context.Context, dir string) error {
		return inModule(dir, func(run goCommand) error {
			if err := run(ctx, nil, "mod", "download", string(m)); err != nil {
				return err
			}
			var output bytes.Buffer
			if err := run(ctx, &output, "list", "-m", "-f", "{{.Dir}}", string(m)); err != nil {
				return err
			}
			lines := strings.Split(strings.TrimSpace(output.String()), "\n")
			content, err := derive(os.DirFS(lines[len(lines)-1]))
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(dir, name), content, 0o644)
		})
	}}
}

type goCommand func(ctx context.Context, output io.Writer, args ...string) error

// inModule gives work a go command that sees our pins and their checksums.
func inModule(dir string, work func(goCommand) error) error {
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
	return work(func(ctx context.Context, output io.Writer, args ...string) error {
		return process.Run(ctx, process.Spec{Name: "go " + args[0], Path: goPath, Args: args, Env: env, Dir: module, Output: output})
	})
}

// lineCounter counts the packages that "go build -v" names, one for each Write.
type lineCounter struct{ transfer *progress.Transfer }

func (c lineCounter) Write(line []byte) (int, error) {
	c.transfer.Add(1)
	return len(line), nil
}
