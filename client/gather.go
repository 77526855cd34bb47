package client

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/diagnosis"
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

// AnalyzeOptions are the choices of Analyze.
type AnalyzeOptions struct {
	Dir string
	// File is the bundle, relative to Dir. The default is the newest one there.
	File string
}

// AnalyzeResult is a bundle's path, and what the bundle shows.
type AnalyzeResult struct {
	Bundle    string     `json:"bundle"`
	Diagnosis *Diagnosis `json:"diagnosis"`
}

// Analyze names the cause of a failed bootstrap from a log bundle of ours or of
// openshift-install's. It needs no cloud and no assets.
func (c *Client) Analyze(ctx context.Context, o AnalyzeOptions) (*AnalyzeResult, error) {
	return callIn(c, o.Dir, func(s *session) (_ *AnalyzeResult, err error) {
		if o.File == "" {
			if o.File, err = newestBundle(s.dir); err != nil {
				return nil, err
			}
			s.log.Info("analyzing " + o.File)
		}
		if !filepath.IsAbs(o.File) {
			o.File = filepath.Join(s.dir, o.File)
		}
		// openshift-install's bundles are not free of secrets.
		s.secrets.Add(assets.ReadSecrets(s.dir)...)
		report, err := s.analyze(ctx, o.File)
		if err != nil {
			return nil, err
		}
		return &AnalyzeResult{o.File, report}, nil
	})
}

func (s *session) analyze(ctx context.Context, path string) (*Diagnosis, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	report, err := diagnosis.Analyze(ctx, file, s.secrets)
	if err != nil {
		return nil, fmt.Errorf("analyze %s: %w", filepath.Base(path), err)
	}
	return report, nil
}

// newestBundle goes by the time in the name, which survives copying.
func newestBundle(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", fmt.Errorf("look for a log bundle: %w; check --dir, or name one with --file", err)
	}
	for _, entry := range slices.Backward(entries) {
		if matches, _ := filepath.Match("log-bundle-[0-9]*.tar.gz", entry.Name()); matches {
			return entry.Name(), nil
		}
	}
	return "", fmt.Errorf("%s has no log bundle; make one with `provisioner gather`, or name one with --file", dir)
}
