package main

import (
	"context"
	"fmt"
	"io"
	"regexp"

	"github.com/urfave/cli/v2"

	"provisioner/backends"
	"provisioner/internal/cloud"
	"provisioner/internal/diagnosis"
	"provisioner/internal/gather"
)

func gatherCommand() command {
	return command{
		name:  "gather",
		usage: "collect a log bundle, and say why bootstrap failed",
		description: "Writes log-bundle-TIME.tar.gz, without secrets, into the asset directory.\n" +
			"It also works on a directory that openshift-install provisioned.",
		examples: []string{
			"provisioner gather --dir mycluster",
			"provisioner gather --dir mycluster --key ~/.ssh/id_ed25519 \\\n  --ssh-jump me@bastion.example.com",
		},
		flags: append(gatherFlags(),
			&cli.StringFlag{Name: "bootstrap", Usage: "the bootstrap machine's `ADDRESS`", DefaultText: "from the cloud"},
			&cli.StringSliceFlag{Name: "master", Usage: "a control-plane `ADDRESS`; may be repeated", DefaultText: "from the cloud"}),
		run: runGather,
	}
}

type gatherResult struct {
	*gather.Result
	Diagnosis *diagnosis.Report `json:"diagnosis,omitempty"`
}

func (r *gatherResult) writeText(w io.Writer) {
	if r.Diagnosis != nil {
		fmt.Fprintln(w, r.Diagnosis)
	}
	fmt.Fprintf(w, "Wrote %s (%s).\n", r.Path, count(r.Files, "file"))
}

func runGather(ctx context.Context, s *session) (result, error) {
	given, err := givenMachines(s.cli)
	if err != nil {
		return nil, configError(err)
	}
	identity, err := s.readIdentity()
	if err != nil {
		return nil, err
	}
	// SSH and the local files need no credentials.
	var from gather.Cloud
	if job, err := s.withCloud(ctx, cloud.Job{Identity: identity}); err != nil {
		from = gather.Unavailable(err)
	} else {
		from = job.Cloud
	}
	sources, err := s.evidenceSources(ctx, from)
	if err != nil {
		return nil, err
	}
	defer sources.Dialer.Close()
	sources.Given = given
	gathered, err := s.gatherAndAnalyze(ctx, sources)
	if gathered == nil {
		return nil, err
	}
	return gathered, err
}

// The gather script hands addresses on to ssh, which must not take one for an option.
var hostOrAddress = regexp.MustCompile(`^[\w:][\w.:-]*$`)

func givenMachines(c *cli.Context) ([]backends.Machine, error) {
	var machines []backends.Machine
	if c.IsSet("bootstrap") {
		machines = append(machines, backends.Machine{Name: "the bootstrap machine", Role: backends.RoleBootstrap, PublicAddress: c.String("bootstrap")})
	}
	for _, address := range c.StringSlice("master") {
		machines = append(machines, backends.Machine{Role: backends.RoleControlPlane, PrivateAddress: address})
	}
	for _, m := range machines {
		if address := m.PublicAddress + m.PrivateAddress; !hostOrAddress.MatchString(address) {
			return nil, fmt.Errorf("%q is not one host name or IP address", address)
		}
	}
	return machines, nil
}

// gatherAndAnalyze returns a bundle that was written even beside an error.
func (s *session) gatherAndAnalyze(ctx context.Context, sources gather.Sources) (*gatherResult, error) {
	s.log.Info("gathering logs")
	bundle, err := sources.Gather(ctx, s.cli.Duration("gather-timeout"))
	if err != nil {
		return nil, fmt.Errorf("gather logs: %w", err)
	}
	report, err := s.analyzeBundle(ctx, bundle.Path)
	return &gatherResult{bundle, report}, err
}
