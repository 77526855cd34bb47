package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/client"
)

func gatherCommand() command {
	var o client.GatherOptions
	return command{
		name:  "gather",
		usage: "collect a log bundle, and say why bootstrap failed",
		description: "Writes log-bundle-TIME.tar.gz, without secrets, into the asset directory\n" +
			"or, with --infra-id, into the current one.\n" +
			"It also works on a directory that openshift-install provisioned.",
		examples: []string{
			"provisioner gather --dir mycluster",
			"provisioner gather --infra-id demo-x7k2p --region us-east-2",
			"provisioner gather --dir mycluster --key ~/.ssh/id_ed25519 \\\n  --ssh-jump me@bastion.example.com",
		},
		flags: slices.Concat(sshFlags(&o.SSH), timeoutFlags(&o.Timeouts, "gather"), []cli.Flag{
			stringFlag("bootstrap", &o.Bootstrap, "the bootstrap machine's `ADDRESS`, in place of the cloud's"),
			listFlag("master", &o.Masters, "a control-plane `ADDRESS`, in place of the cloud's"),
		}),
		target: &o.Target, run: calling((*client.Client).Gather, &o, (*session).showGathered),
	}
}

func (s *session) showGathered(r *client.GatherResult) {
	if r.Diagnosis != nil {
		s.println(r.Diagnosis)
	}
	s.printf("Wrote %s (%s).\n", r.Path, count(r.Files, "file"))
}

func analyzeCommand() command {
	var o client.AnalyzeOptions
	return command{
		name:        "analyze",
		usage:       "name the cause of a failed bootstrap from a log bundle",
		description: "Reads a bundle of provisioner's or of openshift-install's. It needs no cloud\nand no assets.",
		examples: []string{
			"provisioner analyze --dir mycluster",
			"provisioner analyze --file log-bundle-20250304102000.tar.gz",
		},
		flags: []cli.Flag{&cli.StringFlag{Name: "file", Destination: &o.File, TakesFile: true,
			Usage: "the `BUNDLE`, relative to --dir", DefaultText: "the newest one there"}},
		dir: &o.Dir,
		run: calling((*client.Client).Analyze, &o, func(s *session, r *client.AnalyzeResult) { s.printf("%s", r.Diagnosis) }),
	}
}
