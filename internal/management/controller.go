package management

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/poll"
	"provisioner/internal/process"
	"provisioner/internal/workdir"
)

const (
	// Whatever a controller is cut off in, its next start takes up again.
	controllerStopGrace = 2 * time.Second
	probeTimeout        = 5 * time.Second
	longestRestartPause = 30 * time.Second
	// A controller that ran for this long is not crashing over and over.
	steadyAfter   = time.Minute
	fatalRestarts = 3

	awsIdentityCRD = "awsclustercontrolleridentities.infrastructure.cluster.x-k8s.io"
)

// controller is a provider's program, which is restarted whenever it ends.
type controller struct {
	provider                Provider
	crds                    []string
	spec                    process.Spec
	healthPort, webhookPort int // webhookPort is zero if it has no webhooks

	quit    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex
	child    *process.Process
	restarts int
}

// newController picks the program's ports and writes the files that it reads.
func (p *Plane) newController(provider Provider, parts *components) (*controller, error) {
	ports, err := process.FreePorts(2)
	if err != nil {
		return nil, err
	}
	flags, home := provider.flags(), p.path("controllers", provider.Name)
	c := &controller{provider: provider, healthPort: ports[0], crds: parts.crdNames()}
	args := slices.Clone(provider.Args)
	set := func(flag, value string) {
		if flag != "" {
			args = append(args, "--"+flag+"="+value)
		}
	}
	set("kubeconfig", p.Kubeconfig())
	set(flags.Health, loopback(c.healthPort))
	if slices.Contains(c.crds, awsIdentityCRD) {
		// However it was added, the AWS provider would lend its credentials to
		// every namespace. A repeated --feature-gates adds to the earlier ones.
		set("feature-gates", "AutoControllerIdentityCreator=false")
	}

	// This is also where controller-runtime looks, below TMPDIR, if it is not told.
	certDir := filepath.Join(home, "k8s-webhook-server", "serving-certs")
	if err := errors.Join(os.RemoveAll(home), os.MkdirAll(certDir, 0o700)); err != nil {
		return nil, err
	}
	if len(parts.webhookClients()) > 0 {
		if c.webhookPort = ports[1]; flags.WebhookPort == "" {
			c.webhookPort = flags.FixedWebhookPort
		}
		set(flags.WebhookPort, strconv.Itoa(c.webhookPort))
		set(flags.WebhookCertDir, certDir)
		serving, err := p.authority.issue(pkix.Name{CommonName: provider.Name}, x509.ExtKeyUsageServerAuth)
		pair := map[string][]byte{"tls.crt": serving.certificate, "tls.key": serving.key}
		if err := errors.Join(err, workdir.WriteTree(certDir, pair)); err != nil {
			return nil, err
		}
	}
	files := filepath.Join(home, "files")
	if err := workdir.WriteTree(files, provider.Files); err != nil {
		return nil, err
	}
	place := func(values []string) []string {
		return lo.Map(values, func(value string, _ int) string { return strings.ReplaceAll(value, filesPlaceholder, files) })
	}
	c.spec = process.Spec{
		Name: provider.Name + "-controller", Path: provider.Binary, Args: place(args), StopGrace: controllerStopGrace,
		Env: slices.Concat(process.EnvWithout(provider.HideEnv...), []string{"TMPDIR=" + home}, place(provider.Env)),
		Exposed: func(reason error) {
			if c.webhookPort != 0 {
				p.config.Log.Warn(fmt.Sprintf("other hosts may reach the webhooks of the provider %s on port %d, unless a firewall stops them: %v",
					provider.Name, c.webhookPort, reason))
			}
		},
	}
	return c, nil
}

// run starts the controller, waits until it answers, and then keeps it running.
func (p *Plane) run(ctx context.Context, c *controller) error {
	child, err := p.start(c.spec)
	if err != nil {
		return err
	}
	if err := child.WaitReady(ctx, func(ctx context.Context) error { return p.probe(ctx, c) }); err != nil {
		child.Stop()
		return err
	}
	life, quit := context.WithCancel(p.life)
	c.child, c.quit, c.stopped = child, quit, make(chan struct{})
	parallel.Go(func() { p.supervise(life, c, child) }, p.end)
	return nil
}

func (p *Plane) probe(ctx context.Context, c *controller) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if c.webhookPort != 0 {
		roots := x509.NewCertPool()
		roots.AddCert(p.authority.parsed.Leaf)
		if err := dial(ctx, &tls.Dialer{Config: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}, c.webhookPort); err != nil {
			return fmt.Errorf("its webhook: %w", err)
		}
	}
	flags := c.provider.flags()
	if flags.Health == "" {
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+loopback(c.healthPort)+flags.ReadyPath, nil)
	if err != nil {
		return err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", flags.ReadyPath, reply.Status)
	}
	return nil
}

func (p *Plane) supervise(life context.Context, c *controller, child *process.Process) {
	defer close(c.stopped)
	var err error // why there is no child
	crashes := 0
	for {
		if err == nil {
			started := time.Now()
			select {
			case <-life.Done():
				child.Stop()
				return
			case <-child.Done():
			}
			if err = child.Err(); time.Since(started) > steadyAfter {
				crashes = 0
			}
		}
		if crashes++; crashes > fatalRestarts && !p.config.Lasting {
			p.end(fmt.Errorf("a controller keeps crashing: %w", err))
			return
		}
		p.config.Log.Warn("restarting a controller: " + err.Error())
		if poll.Sleep(life, min(100*time.Millisecond<<min(crashes, 10), longestRestartPause)) != nil {
			return
		}
		if child, err = p.start(c.spec); err == nil {
			c.mu.Lock()
			c.child, c.restarts = child, c.restarts+1
			c.mu.Unlock()
		}
	}
}

func (c *controller) stop() {
	c.quit()
	<-c.stopped
}

// state returns the controller's process ID, or zero if it is down, and how
// often it has been restarted.
func (c *controller) state() (pid, restarts int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.child.Err() == nil {
		pid = c.child.PID()
	}
	return pid, c.restarts
}
