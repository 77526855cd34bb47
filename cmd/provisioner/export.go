package main

import (
	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/client"
)

func exportCommand() command {
	var o client.ExportOptions
	return command{
		name:  "export",
		usage: "write the Terraform module, or the manifests",
		examples: []string{
			"provisioner export --dir mycluster --backend=terraform --to module",
			"provisioner export --dir mycluster --backend=capi --to manifests",
		},
		flags: []cli.Flag{
			backendFlag(&o.Backend),
			fileFlag("to", &o.To, "a new or empty `DIRECTORY`"),
			boolFlag("include-secrets", &o.IncludeSecrets, "write the secret user data too; this stores bootstrap.ign in the cloud"),
		},
		prepare: func(s *session) error {
			if o.To == "" {
				return usageError(s.cli, "--to is missing")
			}
			return nil
		},
		dir: &o.Dir, run: calling((*client.Client).Export, &o, (*session).showExported),
	}
}

func (s *session) showExported(r *client.ExportResult) {
	s.printf("Wrote %s to %s.\n", count(len(r.Files), "file"), r.Directory)
	if r.Secrets {
		s.println("They hold secrets, and the bootstrap machine's link to bootstrap.ign expires.")
		s.println("That file is stored in the cloud until the cluster is destroyed.")
	} else {
		s.println("Secrets, such as the bootstrap machine's user data, were left out;\n--include-secrets writes them.")
	}
	if r.Backend == client.Terraform {
		s.println("Next:", shellquote.Join("terraform", "-chdir="+r.Directory, "init"))
	} else {
		s.println("Next: review the files, which are numbered in the order to apply them in")
	}
}
