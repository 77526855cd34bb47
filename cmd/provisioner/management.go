package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	capiopenstack "provisioner/backends/capi/openstack"
	"provisioner/client"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
)

func managementCommands() []command {
	var serve client.ServeOptions
	var o client.ProviderOptions
	readName := func(s *session) error {
		if o.Name = s.cli.Args().First(); (o.Components == "") != (o.Binary == "") {
			return usageError(s.cli, "--components and --binary go together")
		}
		return nil
	}
	return []command{{
		name: "management", usage: "run a long-lived Cluster API management plane",
		subcommands: []command{{
			name: "serve", usage: "run the plane in --dir, until interrupted",
			description: "Prints the path of its kubeconfig once it is ready. Its controllers inherit\n" +
				"this command's environment, and so its cloud credentials.",
			examples: []string{"provisioner management serve --dir plane --provider aws"},
			flags: append([]cli.Flag{
				listFlag("provider", &serve.Providers, "also add the provider `NAME`: "+platformNames(" or ")),
			}, planeProgramFlags(&serve.Programs)...),
			run: func(ctx context.Context, s *session) error {
				serve.Dir, serve.Ready = s.dir, s.announceReady
				err := s.client.ServeManagement(ctx, serve)
				if err == nil {
					s.log.Info("the plane has stopped, and keeps its providers and objects; the same command starts it again")
				}
				return err
			},
		}},
	}, {
		name: "providers", usage: "change the providers of a running management plane",
		subcommands: []command{{
			name: "add", argument: "NAME", usage: "install " + platformNames(", ") + " or a provider of your own",
			description: "Returns once objects of its kinds can be created. The variables of a\n" +
				"components file are read from the environment.",
			examples: []string{
				"provisioner providers add openstack --dir plane",
				"provisioner providers add mine --dir plane \\\n  --components components.yaml --binary ./manager",
			},
			flags: []cli.Flag{
				fileFlag("components", &o.Components, "a `FILE` in clusterctl's components format"),
				fileFlag("binary", &o.Binary, "the controller `PROGRAM` that goes with it"),
			},
			dir: &o.Dir, prepare: readName, run: calling((*client.Client).AddProvider, &o, (*session).showProviderChange),
		}, {
			name: "list", usage: "show the providers and their controllers",
			examples: []string{"provisioner providers list --dir plane"},
			dir:      &o.Dir, run: calling((*client.Client).ListProviders, &o, (*session).showProviders),
		}, {
			name: "remove", argument: "NAME", usage: "remove a provider, unless it has objects",
			examples: []string{"provisioner providers remove openstack --dir plane"},
			dir:      &o.Dir, prepare: readName, run: calling((*client.Client).RemoveProvider, &o, (*session).showProviderChange),
		}},
	}}
}

// announceReady writes the one result that cannot wait for the command to end.
func (s *session) announceReady(kubeconfig string) {
	if s.json {
		_ = json.NewEncoder(s.stdout).Encode(map[string]any{"version": progress.JSONVersion, "event": "ready", "kubeconfig": kubeconfig})
	} else {
		fmt.Fprintln(s.stdout, kubeconfig)
	}
}

func (s *session) showProviderChange(r *client.ProviderChange) {
	switch r.Change {
	case "added":
		s.printf("The provider %s (%s) is ready.\n", r.Name, r.Version)
	case "removed":
		s.printf("The provider %s was removed.\n", r.Name)
	default:
		s.printf("The plane has no provider %s.\n", r.Name)
	}
	s.println("Next:", s.suggest("provisioner", "providers", "list"))
}

func (s *session) showProviders(r *client.ProviderList) {
	rows := [][]string{{"NAME", "VERSION", "STATE", "RESTARTS"}}
	for _, p := range r.Providers {
		rows = append(rows, []string{p.Name, p.Version, p.State, strconv.Itoa(p.Restarts)})
	}
	s.showTable(rows)
	for _, p := range r.Providers {
		if p.Error != "" {
			s.println("\n" + strings.TrimSpace(p.Error))
		}
	}
}

// openStackProviderCommand is started by a management plane, not by people.
func openStackProviderCommand() command {
	var kubeconfig, healthAddress string
	return command{
		name: capiopenstack.Command, usage: "run the Cluster API controller for OpenStack", hidden: true,
		flags: []cli.Flag{
			fileFlag("kubeconfig", &kubeconfig, "the management cluster's kubeconfig `FILE`"),
			stringFlag("health-addr", &healthAddress, "`ADDRESS` on which /healthz and /readyz answer"),
		},
		run: func(ctx context.Context, s *session) error {
			if kubeconfig == "" {
				return errors.New("--kubeconfig is missing")
			}
			secrets := &redact.Set{}
			log := progress.NewLogger(secrets, s.reporter.Report)
			if err := capiopenstack.RunController(ctx, kubeconfig, healthAddress, log, secrets); err != nil {
				return errors.New(secrets.String(err.Error()))
			}
			return nil
		},
	}
}
