package client

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/gather"
	"provisioner/internal/model"
	"provisioner/internal/remote"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// GatherOptions are the choices of Gather.
type GatherOptions struct {
	Target
	// Bootstrap and Masters are addresses, in place of those that the cloud gives.
	Bootstrap string
	Masters   []string
	SSH       SSHOptions
	Timeouts  Timeouts
}

// GatherResult is a bundle that was written, and what it shows.
type GatherResult struct {
	Bundle
	Diagnosis *Diagnosis `json:"diagnosis,omitempty"`
}

// Gather writes a log bundle, without secrets, and analyses it. The bundle goes
// into the asset directory or, for a Target without one, into the current one.
func (c *Client) Gather(ctx context.Context, o GatherOptions) (*GatherResult, error) {
	return call(c, func(s *session) (*GatherResult, error) {
		s.ssh, s.timeouts = o.SSH, o.Timeouts.WithDefaults()
		given, err := o.machines()
		if err != nil {
			return nil, err
		}
		err = s.load(ctx, o.Target)
		var from gather.Cloud = s.job.Cloud
		if err != nil {
			if o.Dir == "" || s.platform == nil {
				return nil, err
			}
			from = gather.Unavailable(err) // SSH and the local files need no credentials
		}
		to := ""
		if o.Dir == "" {
			if to, err = os.Getwd(); err != nil {
				return nil, err
			}
		}
		return s.gather(ctx, from, given, to)
	})
}

// The gather script hands addresses on to ssh, which must not take one for an option.
var hostOrAddress = regexp.MustCompile(`^[\w:][\w.:-]*$`)

func (o GatherOptions) machines() ([]backends.Machine, error) {
	var machines []backends.Machine
	if o.Bootstrap != "" {
		machines = append(machines, backends.Machine{Name: "the bootstrap machine", Role: backends.RoleBootstrap, PublicAddress: o.Bootstrap})
	}
	for _, address := range o.Masters {
		machines = append(machines, backends.Machine{Role: backends.RoleControlPlane, PrivateAddress: address})
	}
	for _, m := range machines {
		if address := m.PublicAddress + m.PrivateAddress; !hostOrAddress.MatchString(address) {
			return nil, model.Refuse("%q is not one host name or IP address", address)
		}
	}
	return machines, nil
}

// gather returns a bundle that was written even beside an error.
func (s *session) gather(ctx context.Context, from gather.Cloud, given []backends.Machine, to string) (*GatherResult, error) {
	sources, err := s.evidenceSources(ctx, from)
	if err != nil {
		return nil, err
	}
	defer sources.Dialer.Close()
	sources.Given, sources.To = given, to
	s.log.Info("gathering logs")
	bundle, err := sources.Gather(ctx, s.timeouts.Gather)
	if err != nil {
		return nil, fmt.Errorf("gather logs: %w", err)
	}
	report, err := s.analyze(ctx, bundle.Path)
	return &GatherResult{*bundle, report}, err
}

// evidenceSources needs no asset: each one that is there adds to what it can do.
// The caller closes the dialer.
func (s *session) evidenceSources(ctx context.Context, from gather.Cloud) (gather.Sources, error) {
	sources := gather.Sources{Dir: s.dir, Cloud: from, Secrets: s.secrets, Log: s.log}
	if state, err := stages.ReadInventory(s.dir); err != nil {
		s.log.Warn("going on without the collected state: " + err.Error())
	} else if state != nil {
		sources.Recorded = state.Machines
	}
	key, err := assets.ReadBootstrapSSHKey(s.dir)
	if err != nil {
		s.log.Warn("going on without the assets' bootstrap SSH key: " + err.Error())
	}
	options := s.ssh.remote()
	options.BootstrapKey, options.KnownHosts, options.Log = key, workdir.Path(s.dir, workdir.KnownHosts), s.log
	sources.Dialer, err = remote.NewDialer(ctx, options)
	return sources, model.AsConfigError(err)
}

// diagnose gathers after a failed wait, and logs what it found.
func (s *session) diagnose(ctx context.Context) error {
	gathered, err := s.gather(ctx, s.job.Cloud, nil, "")
	if gathered != nil {
		if gathered.Diagnosis != nil {
			s.logDiagnosis(gathered.Diagnosis, gathered.Path)
		}
		s.log.Info("the logs are in " + gathered.Path)
	}
	return err
}

// logDiagnosis emits an event of its own kind, with the fields that a script
// would branch on. The bundle is empty for a diagnosis made during the wait.
func (s *session) logDiagnosis(report *Diagnosis, bundle string) {
	fields := []any{"event", EventDiagnosis}
	if bundle != "" {
		fields = append(fields, "bundle", bundle)
	}
	if f := report.Finding; f != nil {
		fields = append(fields, "cause", f.Cause, "subject", f.Subject, "unit", f.Unit, "stage", f.Stage)
	}
	s.log.Warn(strings.TrimSpace(report.String()), fields...)
}
