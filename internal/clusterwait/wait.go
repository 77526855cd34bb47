// Package clusterwait asks a starting cluster whether it still needs its
// bootstrap machine.
package clusterwait

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"provisioner/internal/progress"
	"provisioner/internal/redact"
)

// Timeouts are the deadlines of the three waits, in their order.
type Timeouts struct {
	API, Bootstrap, EtcdMember time.Duration
}

const (
	retryInterval  = 400 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// Cluster is a client of the cluster that is being installed.
type Cluster struct {
	// OnAPIUp, if set, is called by Wait once the API has answered.
	OnAPIUp func(context.Context)

	server  string
	raw     rest.Interface
	objects dynamic.Interface
	// mayBeOld is the verdict on a cluster that does not tell its release.
	mayBeOld bool
}

// New makes a client from auth/kubeconfig and sends nothing yet. mayBeOld says
// that the assets could be of a release without the etcd member's condition.
func New(kubeconfig []byte, mayBeOld bool) (*Cluster, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("auth/kubeconfig: %w", redact.KubeconfigError(err))
	}
	config.WarningHandler = rest.NoWarnings{}
	config.QPS = -1 // the retry interval paces us; a limiter would only mask errors
	versions, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("auth/kubeconfig: %w", err)
	}
	objects, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("auth/kubeconfig: %w", err)
	}
	return &Cluster{server: config.Host, raw: versions.RESTClient(), objects: objects, mayBeOld: mayBeOld}, nil
}

// A step returns nil once it is satisfied, and otherwise what it sees. With
// follow, it stays a while to see a change and reports through it meanwhile.
type step func(ctx context.Context, follow func(observation string)) error

// Wait returns once the API is up, bootstrap is complete and the bootstrap
// machine has left etcd.
func (c *Cluster) Wait(ctx context.Context, timeouts Timeouts, log *slog.Logger) error {
	for i, w := range []struct {
		name, flag string
		limit      time.Duration
		step       step
	}{
		{"the Kubernetes API at " + c.server, "--api-timeout", timeouts.API, c.apiUp},
		{"bootstrap to complete", "--bootstrap-timeout", timeouts.Bootstrap, c.bootstrapComplete},
		{"the bootstrap machine to leave etcd", "--etcd-timeout", timeouts.EtcdMember, c.etcdMemberRemoved},
	} {
		wait := progress.StartWait(log, w.name)
		satisfied := retry(ctx, w.limit, w.step, wait.Observe)
		wait.End()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !satisfied {
			return fmt.Errorf("gave up waiting for %s after %s (%s): %s", w.name, w.limit, w.flag, wait.Last())
		}
		if i == 0 && c.OnAPIUp != nil {
			c.OnAPIUp(ctx)
		}
	}
	return nil
}

// Complete reports whether Wait would return at once, and if not, why.
func (c *Cluster) Complete(ctx context.Context) (bool, error) {
	for _, step := range []step{c.bootstrapComplete, c.etcdMemberRemoved} {
		if err := step(ctx, nil); err != nil {
			return false, err
		}
	}
	return true, nil
}

// retry rides out every error: the API moves between machines meanwhile.
func retry(ctx context.Context, limit time.Duration, step step, observe func(string)) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for observed := false; ; observed = true {
		err := step(ctx, observe)
		if err == nil {
			return true
		}
		// The deadline's own error would hide what was last seen.
		if ctx.Err() == nil || !observed {
			observe(describe(err))
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(retryInterval):
		}
	}
}

func (c *Cluster) apiUp(ctx context.Context, _ func(string)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.raw.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
}
