package main

import (
	"context"
	"errors"

	"github.com/urfave/cli/v2"

	capiopenstack "provisioner/backends/capi/openstack"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
)

// openStackProviderCommand is started by a management plane, not by people.
func openStackProviderCommand() command {
	return command{
		name: capiopenstack.Command, usage: "run the Cluster API controller for OpenStack", hidden: true,
		flags: []cli.Flag{
			&cli.StringFlag{Name: "kubeconfig", Usage: "the management cluster's kubeconfig `FILE`", TakesFile: true},
			&cli.StringFlag{Name: "health-addr", Usage: "`ADDRESS` on which /healthz and /readyz answer"},
		},
		run: func(ctx context.Context, s *session) (*result, error) {
			if s.cli.String("kubeconfig") == "" {
				return nil, errors.New("--kubeconfig is missing")
			}
			secrets := &redact.Set{}
			log := progress.NewLogger(secrets, s.reporter.Report)
			err := capiopenstack.RunController(ctx, s.cli.String("kubeconfig"), s.cli.String("health-addr"), log, secrets)
			if err != nil {
				err = errors.New(secrets.String(err.Error()))
			}
			return nil, err
		},
	}
}
