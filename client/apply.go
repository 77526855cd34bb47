package client

import (
	"context"
	"os"
	"slices"

	"provisioner/stages"
)

// PreserveVariable turns preserve mode on. Any value counts, "false" too, as it
// does for openshift-install.
const PreserveVariable = "OPENSHIFT_INSTALL_PRESERVE_BOOTSTRAP"

// ApplyOptions are the choices of Apply. Only Dir is required.
type ApplyOptions struct {
	// Dir is the asset directory.
	Dir     string
	Backend BackendOptions
	// PreserveBootstrap keeps the bootstrap machine. Later runs remember it.
	PreserveBootstrap bool
	// NoWait stops once the machines exist, with bootstrap in place.
	NoWait bool
	// FailFast stops waiting at the first diagnosis.
	FailFast bool
	// SkipPreflight names the checks to leave out.
	SkipPreflight []string
	SSH           SSHOptions
	Timeouts      Timeouts
}

// Apply builds a cluster, waits for bootstrap and removes the bootstrap machine,
// or resumes doing so. When ctx ends, it collects state before it returns.
func (c *Client) Apply(ctx context.Context, o ApplyOptions) (*Cluster, error) {
	return call(c, func(s *session) (*Cluster, error) {
		// Now, and not when a bootstrap has failed.
		if err := o.SSH.Check(ctx); err != nil {
			return nil, err
		}
		if err := s.loadAll(ctx, o.Dir); err != nil {
			return nil, err
		}
		runner, err := s.newRunner(o.Backend, o.Timeouts)
		if err != nil {
			return nil, err
		}
		if err := s.keepLog("apply"); err != nil {
			return nil, err
		}
		s.ssh = o.SSH
		watch := &bootstrapWatch{session: s, failFast: o.FailFast}
		defer watch.stop()
		runner.Bootstrap = &bootstrapView{session: s, watch: watch}
		runner.Preflight = func(checking context.Context) error {
			_, err := s.preflight(checking, o.SkipPreflight)
			if err == nil && !o.NoWait {
				watch.start(ctx)
			}
			return err
		}
		outcome, err := runner.Apply(ctx, stages.ApplyOptions{
			Preserve: o.PreserveBootstrap || os.Getenv(PreserveVariable) != "", NoWait: o.NoWait,
			AssumeNotUp: slices.Contains(o.SkipPreflight, runningClusterCheck),
		})
		return s.summarize(outcome), err
	})
}
