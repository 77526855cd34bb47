package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"provisioner/stages"
)

// Any value counts, "false" too, as it does for openshift-install.
const preserveVariable = "OPENSHIFT_INSTALL_PRESERVE_BOOTSTRAP"

func applyCommand() command {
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
			&cli.BoolFlag{Name: "preserve-bootstrap", DisableDefaultText: true,
				Usage: "keep the bootstrap machine, for debugging [$" + preserveVariable + "]"},
			&cli.BoolFlag{Name: "no-wait", DisableDefaultText: true, Usage: "stop once the machines exist, with bootstrap in place"},
		}, backendFlags(), preflightFlags(), watchFlags(), []cli.Flag{
			timeoutFlag("provision-timeout", time.Hour, "building the infrastructure"),
			timeoutFlag("api-timeout", 20*time.Minute, "the cluster's API to answer"),
			bootstrapTimeoutFlag(),
			timeoutFlag("etcd-timeout", 15*time.Minute, "the bootstrap machine to leave etcd"),
		}, teardownTimeoutFlags()),
		run: apply, safeWithoutResult: true,
	}
}

func timeoutFlag(name string, value time.Duration, purpose string) cli.Flag {
	return &cli.DurationFlag{Name: name, Value: value, Usage: "`TIME` limit for " + purpose,
		Action: func(c *cli.Context, given time.Duration) error {
			if given <= 0 {
				return usageError(c, "--%s must be above zero", name)
			}
			return nil
		}}
}

func bootstrapTimeoutFlag() cli.Flag {
	return timeoutFlag("bootstrap-timeout", 45*time.Minute, "bootstrap to complete")
}

func teardownTimeoutFlags() []cli.Flag {
	return []cli.Flag{
		timeoutFlag("collect-timeout", stages.DefaultCollectTimeout, "collecting state"),
		timeoutFlag("destroy-timeout", 30*time.Minute, "deleting"),
	}
}

func apply(ctx context.Context, s *session) (result, error) {
	job, err := s.loadJob(ctx)
	if err != nil {
		return nil, err
	}
	runner, err := s.newRunner(job)
	if err != nil {
		return nil, err
	}
	if err := s.keepLog(); err != nil {
		return nil, err
	}
	watch := &bootstrapWatch{session: s, job: job}
	defer watch.stop()
	runner.Bootstrap = &bootstrapView{session: s, job: job, watch: watch}
	runner.Preflight = func(checking context.Context) error {
		_, err := s.checkJob(checking, job)
		if err == nil {
			watch.start(ctx)
		}
		return err
	}
	outcome, err := runner.Apply(ctx, stages.ApplyOptions{
		Preserve: s.cli.Bool("preserve-bootstrap") || os.Getenv(preserveVariable) != "",
		NoWait:   s.cli.Bool("no-wait"),
	})
	return s.summarize(runner, outcome, err), err
}
