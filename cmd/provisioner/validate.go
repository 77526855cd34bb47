package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"provisioner/client"
)

func validateCommand() command {
	var o client.ValidateOptions
	return command{
		name:  "validate",
		usage: "check the assets or an install-config.yaml, offline",
		description: "Reports every problem at once, and prints the cluster that would be built.\n" +
			"With --output json that includes every rule and policy.",
		examples: []string{"provisioner validate --dir mycluster", "provisioner validate --install-config install-config.yaml"},
		flags: append([]cli.Flag{
			fileFlag("install-config", &o.InstallConfig, "check this `FILE` in place of the asset directory"), skipPreflightFlag(&o.SkipPreflight),
		}, timeoutFlags(&o.Timeouts, "bootstrap")...),
		run: func(ctx context.Context, s *session) (*result, error) {
			if s.cli.IsSet("install-config") && o.InstallConfig == "" {
				return nil, usageError(s.cli, "--install-config is empty")
			}
			o.Dir = s.dir
			r, err := s.client.Validate(ctx, o)
			return show(r, func(w io.Writer, r *client.ValidateResult) {
				if r.Description != nil {
					writeDescription(w, r.Description)
					fmt.Fprintln(w)
				}
				switch {
				case err != nil:
					fmt.Fprintln(w, "The check failed, and nothing was changed.\nNext:", nextAfterMending)
				case r.Preview:
					fmt.Fprintln(w, "The install-config is valid. openshift-install will choose the ID's last five\ncharacters, the image, and any instance type that is not given.")
					fmt.Fprintln(w, "Next:", shellquote.Join("openshift-install", "create", "ignition-configs", "--dir", filepath.Dir(o.InstallConfig)))
				default:
					fmt.Fprintln(w, "The assets are valid.\nNext:", s.suggest("provisioner", "plan"))
				}
			}), err
		},
	}
}
