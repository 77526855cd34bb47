// Package management runs a local Cluster API management plane: etcd,
// kube-apiserver and providers' controllers, as child processes.
package management

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"provisioner/internal/kube"
	"provisioner/internal/model"
	"provisioner/internal/process"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
)

const (
	startTimeout = 3 * time.Minute
	portAttempts = 3
	// A log that has grown past this is started afresh, and one old one kept.
	largestLog = 32 << 20
)

var errStopped = errors.New("the management plane was stopped")

// Config is what a plane is made from.
type Config struct {
	// Dir holds all of the plane's data.
	Dir string
	// Programs must hold both paths.
	Programs
	// Lasting marks a plane that outlives its clusters' runs. It keeps its port,
	// and never gives up on a controller that crashes.
	Lasting bool
	Log     *slog.Logger
	Secrets *redact.Set
}

// Plane is a running API server and the controllers that were installed in it.
type Plane struct {
	Client *kube.Client

	config          Config
	lock            *flock.Flock
	authority       *authority
	etcd, apiServer *process.Process
	life            context.Context
	end             context.CancelCauseFunc
	stopOnce        sync.Once
	providerLocks   sync.Map // of *sync.Mutex, by name

	mu          sync.Mutex
	controllers map[string]*controller
}

// HasData reports whether a plane has ever stored anything in dir.
func HasData(dir string) bool {
	entries, _ := os.ReadDir(etcdDir(dir)) // unreadable data is as good as none
	return len(entries) > 0
}

// Start starts a plane with no providers, from the data in its directory.
func Start(ctx context.Context, config Config) (*Plane, error) {
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	p := &Plane{config: config, controllers: map[string]*controller{}, lock: flock.New(lockPath(config.Dir))}
	p.life, p.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := p.lockDir(); err != nil {
		return nil, err
	}
	wait := progress.StartWait(config.Log, "the management plane")
	defer wait.End()
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("no answer in %s", startTimeout))
	defer cancel()

	port := 0
	if config.Lasting {
		port = p.formerPort()
	}
	for attempt := 1; ; attempt++ {
		if err = p.startAPI(ctx, port); !process.LostPort(err) || attempt == portAttempts {
			break
		}
		if p.stopAPI(); port != 0 {
			config.Log.Warn("a port of the management plane was taken; copies of its kubeconfig must be renewed")
			port = 0
		}
	}
	if err == nil {
		// The API server makes this one itself, but later than we need it.
		err = p.Client.Apply(ctx, kube.Ref(kube.Core("Namespace"), "", metav1.NamespaceDefault))
	}
	if err == nil && !config.Lasting {
		// They name the last run's ports, and would bar every write.
		err = p.deleteWebhooks(ctx, providerLabel, nil)
	}
	if err != nil {
		p.Stop()
		return nil, fmt.Errorf("start the management plane: %w", err)
	}
	for _, part := range []*process.Process{p.etcd, p.apiServer} {
		part.OnExit(func() { p.end(part.Err()) })
	}
	return p, nil
}

// Kubeconfig returns the path of the plane's kubeconfig.
func (p *Plane) Kubeconfig() string { return p.path("kubeconfig") }

// Err tells why the plane no longer works, and is nil while it does.
func (p *Plane) Err() error { return context.Cause(p.life) }

// Bind returns a context that also ends, with the reason, if the plane does.
func (p *Plane) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unbind := context.AfterFunc(p.life, func() { cancel(p.Err()) })
	return ctx, func() {
		unbind()
		cancel(nil)
	}
}

// Stop ends every process and keeps the data.
func (p *Plane) Stop() {
	p.stopOnce.Do(func() {
		p.end(errStopped)
		for name := range p.providerLocks.Range { // an install ends with the plane, and none begins after
			unlock := p.lockProvider(name.(string))
			unlock()
		}
		for _, c := range p.running() {
			c.stop()
		}
		p.stopAPI()
		_ = p.lock.Unlock()
	})
}

func (p *Plane) stopAPI() {
	if p.apiServer != nil {
		p.apiServer.Kill() // it stores nothing, and would wait a minute for watches to end
	}
	if p.etcd != nil {
		p.etcd.Stop()
	}
}

func (p *Plane) lockDir() error {
	if err := os.MkdirAll(p.path("logs"), 0o700); err != nil {
		return err
	}
	// Whoever only looks whether the plane runs holds the lock for an instant.
	ctx, cancel := context.WithTimeout(p.life, time.Second)
	defer cancel()
	_, err := p.lock.TryLockContext(ctx, 20*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return model.Refuse("a management plane is already running in %s", p.config.Dir)
	}
	_ = os.Remove(contactPath(p.config.Dir)) // a killed plane's
	return err
}

// start runs one of the plane's programs, with its output in logs/NAME.log.
func (p *Plane) start(spec process.Spec) (*process.Process, error) {
	path := p.path("logs", spec.Name+".log")
	spec.Output, spec.Redact = logFile(path), p.config.Secrets.String
	child, err := process.Start(spec)
	if err == nil {
		p.config.Log.Debug("started "+spec.Name, "pid", child.PID(), "log", path)
	}
	return child, err
}

func (p *Plane) path(elements ...string) string {
	return filepath.Join(p.config.Dir, filepath.Join(elements...))
}

func etcdDir(dir string) string { return filepath.Join(dir, "etcd") }

func lockPath(dir string) string { return filepath.Join(dir, "plane.lock") }

// logFile is the path of a log of bounded size, for one writer.
type logFile string

func (l logFile) Write(line []byte) (int, error) {
	file, err := os.OpenFile(string(l), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	n, err := file.Write(line)
	if info, statErr := file.Stat(); statErr == nil && info.Size() > largestLog {
		err = os.Rename(file.Name(), file.Name()+".old")
	}
	return n, err
}
