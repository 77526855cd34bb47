package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"provisioner/internal/assets"
	"provisioner/internal/cloud"
	"provisioner/internal/diagnosis"
	"provisioner/internal/gather"
	"provisioner/internal/remote"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// gatherFlags check their values at once, and not when a bootstrap has failed.
func gatherFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "key", Usage: "a private SSH key `FILE`, besides the agent's and the assets' own;\nmay be repeated", TakesFile: true,
			Action: func(c *cli.Context, files []string) error {
				return remote.Check(c.Context, remote.Options{KeyFiles: files, AgentSocket: os.Getenv(agentVariable)})
			}},
		&cli.StringFlag{Name: "ssh-jump", Usage: "send all SSH through `[USER@]HOST[:PORT]`", EnvVars: []string{"PROVISIONER_SSH_JUMP"},
			Action: func(c *cli.Context, jump string) error { return remote.Check(c.Context, remote.Options{Jump: jump}) }},
		timeoutFlag("gather-timeout", gather.DefaultTimeout, "gathering logs"),
	}
}

const agentVariable = "SSH_AUTH_SOCK"

// evidenceSources needs no asset: each one that is there adds to what it can do.
// The caller closes the dialer.
func (s *session) evidenceSources(ctx context.Context, from gather.Cloud) (gather.Sources, error) {
	sources := gather.Sources{Dir: s.dir, Cloud: from, Secrets: s.secrets, Log: s.log}
	s.secrets.Add(assets.ReadSecrets(s.dir)...)
	if state, err := stages.ReadInventory(s.dir); err != nil {
		s.log.Warn("going on without the collected state: " + err.Error())
	} else if state != nil {
		sources.Recorded = state.Machines
	}
	key, err := assets.ReadBootstrapSSHKey(s.dir)
	if err != nil {
		s.log.Warn("going on without the assets' bootstrap SSH key: " + err.Error())
	}
	sources.Dialer, err = remote.NewDialer(ctx, remote.Options{
		KeyFiles: s.cli.StringSlice("key"), BootstrapKey: key, AgentSocket: os.Getenv(agentVariable),
		Jump: s.cli.String("ssh-jump"), KnownHosts: workdir.Path(s.dir, workdir.KnownHosts), Log: s.log,
	})
	return sources, configError(err)
}

// diagnoseBootstrap gathers and analyses after a failed wait, and logs what it found.
func diagnoseBootstrap(ctx context.Context, s *session, job cloud.Job) error {
	sources, err := s.evidenceSources(ctx, job.Cloud)
	if err != nil {
		return err
	}
	defer sources.Dialer.Close()
	gathered, err := s.gatherAndAnalyze(ctx, sources)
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
func (s *session) logDiagnosis(report *diagnosis.Report, bundle string) {
	fields := []any{"event", "diagnosis"}
	if bundle != "" {
		fields = append(fields, "bundle", bundle)
	}
	if f := report.Finding; f != nil {
		fields = append(fields, "cause", f.Cause, "subject", f.Subject, "unit", f.Unit, "stage", f.Stage)
	}
	s.log.Warn(strings.TrimSpace(report.String()), fields...)
}

func (s *session) analyzeBundle(ctx context.Context, path string) (*diagnosis.Report, error) {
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
