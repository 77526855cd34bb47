package main

import (
	"context"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/client"
)

func applyCommand() command {
	var o client.ApplyOptions
	return command{
		name:  "apply",
		usage: "build the cluster, or resume building it",
		description: "Builds the infrastructure, waits for bootstrap and removes the bootstrap\n" +
			"machine. After any interruption, run the same command again.",
		examples: []string{
			"provisioner apply --dir mycluster",
			"provisioner apply --dir mycluster --backend=capi --preserve-bootstrap",
		},
		flags: slices.Concat([]cli.Flag{
			boolFlag("preserve-bootstrap", &o.PreserveBootstrap, "keep the bootstrap machine, for debugging [$"+client.PreserveVariable+"]"),
			boolFlag("no-wait", &o.NoWait, "stop once the machines exist, with bootstrap in place"),
			boolFlag("fail-fast", &o.FailFast, "stop waiting at the first diagnosis, though the machine might recover"),
			skipPreflightFlag(&o.SkipPreflight),
		}, sshFlags(&o.SSH),
			timeoutFlags(&o.Timeouts, "preflight", "provision", "controller", "api", "bootstrap", "etcd", "gather", "collect", "destroy")),
		backend: &o.Backend, safeWithoutResult: true,
		run: func(ctx context.Context, s *session) (*result, error) {
			o.Dir = s.dir
			cluster, err := s.client.Apply(ctx, o)
			return s.summarize(cluster, err), err
		},
	}
}
