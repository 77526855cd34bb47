// Package gather collects the evidence about a bootstrap: into a log bundle in
// openshift-install's layout, or a little at a time while it is under way.
package gather

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"provisioner/internal/cloud"
	"provisioner/internal/diagnosis"
	"provisioner/internal/model"
	"provisioner/internal/panics"
	"provisioner/internal/redact"
	"provisioner/internal/remote"
	"provisioner/internal/workdir"
)

const (
	// DefaultTimeout outlasts the gather script when three control-plane
	// machines each let its three connections time out.
	DefaultTimeout = 8 * time.Minute
	cloudTimeout   = 30 * time.Second
)

// Cloud is the part of cloud.Cloud that tells about machines.
type Cloud interface {
	Machines(ctx context.Context) ([]model.Machine, error)
	Console(ctx context.Context, m model.Machine) (string, error)
	TargetHealth(ctx context.Context) ([]cloud.Target, error)
}

// Unavailable stands in for a cloud that could not be opened.
func Unavailable(reason error) Cloud { return unavailable{reason} }

type unavailable struct{ reason error }

func (u unavailable) Machines(context.Context) ([]model.Machine, error)      { return nil, u.reason }
func (u unavailable) Console(context.Context, model.Machine) (string, error) { return "", u.reason }
func (u unavailable) TargetHealth(context.Context) ([]cloud.Target, error)   { return nil, u.reason }

// Sources are where evidence comes from.
type Sources struct {
	// Dir is the asset directory.
	Dir string
	// To, if set, gets the bundle in place of Dir.
	To     string
	Cloud  Cloud
	Dialer *remote.Dialer
	// Given are machines that the user named. They replace the cloud's machines
	// of the same role for SSH. Recorded stand in if the cloud does not answer.
	Given, Recorded []model.Machine
	Secrets         *redact.Set
	Log             *slog.Logger
}

// Result describes a bundle that was written.
type Result struct {
	Path    string `json:"bundle"`
	Files   int    `json:"files"`
	Missing []Gap  `json:"missing"`
}

type gathering struct {
	Sources
	stamp  string
	bundle *bundle
}

// Gather writes a bundle into the asset directory with whatever the sources
// give within the timeout, or before the context ends. It fails only if that is
// nothing at all, or if the bundle cannot be written.
func (s Sources) Gather(ctx context.Context, timeout time.Duration) (*Result, error) {
	if err := workdir.Create(s.Dir); err != nil {
		return nil, err
	}
	stamp, path := newBundleName(cmp.Or(s.To, s.Dir))
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(cmp.Or(s.To, workdir.Path(s.Dir))), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	defer file.Cleanup() //nolint:errcheck // After a failure, that failure is the news.
	g := &gathering{Sources: s, stamp: stamp, bundle: newBundle(file, "log-bundle-"+stamp, workdir.Path(s.Dir), s.Secrets)}
	g.collect(ctx, timeout)

	files := len(g.bundle.names)
	if err := g.bundle.close(); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	if files == 0 {
		return nil, fmt.Errorf("nothing could be gathered\n  %s", strings.Join(g.bundle.missing(), "\n  "))
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	return &Result{Path: path, Files: files, Missing: append([]Gap{}, g.bundle.gaps...)}, nil
}

// newBundleName never gives the name of a bundle that is there.
func newBundleName(dir string) (stamp, path string) {
	for at := time.Now(); ; at = at.Add(time.Second) {
		stamp = at.Format("20060102150405")
		path = filepath.Join(dir, "log-bundle-"+stamp+".tar.gz")
		if _, err := os.Lstat(path); err != nil {
			return stamp, path
		}
	}
}

func (g *gathering) collect(ctx context.Context, timeout time.Duration) {
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	var sources sync.WaitGroup
	defer sources.Wait()
	start := func(what string, source func() error) {
		sources.Go(func() { g.bundle.note(what, panics.Catch(source)) })
	}
	start("the directory's files", func() error { g.fromDirectory(); return nil })
	start("target health", func() error { return g.fromLoadBalancers(ctx) })

	// Half of the time at most, so that SSH has its turn when the cloud hangs.
	listing, stop := withTimeout(ctx, timeout/2)
	defer stop()
	machines, err := ask(listing, g.Cloud.Machines)
	if err != nil {
		g.bundle.note("the cloud's list of machines", err)
		machines = g.Recorded
	} else if len(machines) > 0 {
		g.bundle.note("the cloud's list of machines", g.addJSON("cloud/machines.json", machines))
	}
	for _, m := range machines {
		if m.Role != model.RoleWorker {
			start("the console of "+m.Name, func() error { return g.fromConsole(ctx, m) })
		}
	}
	others := slices.DeleteFunc(slices.Clone(machines), func(m model.Machine) bool {
		return slices.ContainsFunc(g.Given, func(given model.Machine) bool { return given.Role == m.Role })
	})
	start("the bootstrap machine's logs", func() error { return g.fromBootstrap(ctx, slices.Concat(g.Given, others)) })
}

func (g *gathering) fromConsole(ctx context.Context, m model.Machine) error {
	text, err := g.console(ctx, m)
	if err != nil {
		return err
	}
	if text == "" {
		return errors.New("the cloud has no output for it yet")
	}
	return g.bundle.addText(consoleName(m), text)
}

func (g *gathering) fromLoadBalancers(ctx context.Context) error {
	targets, err := ask(ctx, g.Cloud.TargetHealth)
	if err != nil || len(targets) == 0 {
		return err
	}
	return g.addJSON("cloud/target-health.json", targets)
}

func (g *gathering) addJSON(name string, items any) error {
	content, err := json.MarshalIndent(map[string]any{"version": 1, "items": items}, "", "  ")
	if err != nil {
		return err
	}
	return g.bundle.addText(name, string(content)+"\n")
}

func (s Sources) console(ctx context.Context, m model.Machine) (string, error) {
	return ask(ctx, func(ctx context.Context) (string, error) { return s.Cloud.Console(ctx, m) })
}

// consoleName keeps a machine's name, which anyone may set, inside its folder.
func consoleName(m model.Machine) string {
	return "serial/" + filepath.Base(cmp.Or(m.Name, m.ID)) + "-serial.log"
}

// ask bounds a call to the cloud. A panic in it costs only the answer.
func ask[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := withTimeout(ctx, cloudTimeout)
	defer cancel()
	var answer T
	err := panics.Catch(func() (err error) {
		answer, err = call(ctx)
		return err
	})
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return answer, err
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
}

const clusterAPIOutput = ".clusterapi_output"

// fromDirectory adds collected state and logs. It takes files by kind, never
// whole folders: beside them lie Terraform's state, etcd's data and keys.
func (g *gathering) fromDirectory() {
	g.addFolder(filepath.Join(g.Dir, clusterAPIOutput), "clusterapi", 1, ".yaml", ".log")
	g.addFolder(workdir.Path(g.Dir, workdir.Backend), "provisioner/backend", 3, ".log")
	for _, name := range []string{workdir.Journal, workdir.Inventory, workdir.Log} {
		g.bundle.note("provisioner/"+name, g.addFile(workdir.Path(g.Dir, name), "provisioner/"+name))
	}
}

func (g *gathering) addFolder(folder, as string, depth int, extensions ...string) {
	entries, err := os.ReadDir(folder)
	if !errors.Is(err, fs.ErrNotExist) {
		g.bundle.note(as, err)
	}
	for _, entry := range entries {
		from, name := filepath.Join(folder, entry.Name()), path.Join(as, entry.Name())
		switch {
		case entry.IsDir() && depth > 1:
			g.addFolder(from, name, depth-1, extensions...)
		case entry.Type().IsRegular() && slices.Contains(extensions, path.Ext(name)):
			g.bundle.note(name, g.addFile(from, name))
		}
	}
}

// addFile passes over a file that is not there: another program, or the other
// backend, may have provisioned the directory.
func (g *gathering) addFile(from, name string) error {
	file, err := os.Open(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return g.bundle.add(diagnosis.Member{Name: name, Modified: info.ModTime(), Content: file})
}
