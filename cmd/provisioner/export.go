package main

import (
	"context"
	"fmt"
	"io"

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
		run: func(ctx context.Context, s *session) (*result, error) {
			if o.Dir = s.dir; o.To == "" {
				return nil, usageError(s.cli, "--to is missing")
			}
			r, err := s.client.Export(ctx, o)
			return show(r, writeExported), err
		},
	}
}

func writeExported(w io.Writer, r *client.ExportResult) {
	fmt.Fprintf(w, "Wrote %s to %s.\n", count(len(r.Files), "file"), r.Directory)
	if r.Secrets {
		fmt.Fprintln(w, "They hold secrets, and the bootstrap machine's link to bootstrap.ign expires.")
		fmt.Fprintln(w, "That file is stored in the cloud until the cluster is destroyed.")
	} else {
		fmt.Fprintln(w, "Secrets, such as the bootstrap machine's user data, were left out;\n--include-secrets writes them.")
	}
	if r.Backend == client.Terraform {
		fmt.Fprintln(w, "Next:", shellquote.Join("terraform", "-chdir="+r.Directory, "init"))
	} else {
		fmt.Fprintln(w, "Next: review the files, which are numbered in the order to apply them in")
	}
}
