package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"provisioner/client"
	"provisioner/internal/progress"
)

func managementCommands() []command {
	var serve client.ServeOptions
	var o client.ProviderOptions
	return []command{{
		name: "management", usage: "run a long-lived Cluster API management plane",
		subcommands: []command{{
			name: "serve", usage: "run the plane in --dir, until interrupted",
			description: "Prints the path of its kubeconfig once it is ready. Its controllers inherit\n" +
				"this command's environment, and so its cloud credentials.",
			examples: []string{"provisioner management serve --dir plane --provider aws"},
			flags: append([]cli.Flag{
				listFlag("provider", &serve.Providers, "also add the provider `NAME`: "+platformNames()),
			}, planeProgramFlags(&serve.Programs)...),
			run: func(ctx context.Context, s *session) (*result, error) { return nil, s.serve(ctx, serve) },
		}},
	}, {
		name: "providers", usage: "change the providers of a running management plane",
		subcommands: []command{{
			name: "add", argument: "NAME", usage: "install aws, openstack or a provider of your own",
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
			run: func(ctx context.Context, s *session) (*result, error) {
				if (o.Components == "") != (o.Binary == "") {
					return nil, usageError(s.cli, "--components and --binary go together")
				}
				o.Dir, o.Name = s.dir, s.cli.Args().First()
				r, err := s.client.AddProvider(ctx, o)
				return show(r, s.writeProviderChange), err
			},
		}, {
			name: "list", usage: "show the providers and their controllers",
			examples: []string{"provisioner providers list --dir plane"},
			run: func(ctx context.Context, s *session) (*result, error) {
				r, err := s.client.ListProviders(ctx, client.ProviderOptions{Dir: s.dir})
				return show(r, writeProviders), err
			},
		}, {
			name: "remove", argument: "NAME", usage: "remove a provider, unless it has objects",
			examples: []string{"provisioner providers remove openstack --dir plane"},
			run: func(ctx context.Context, s *session) (*result, error) {
				r, err := s.client.RemoveProvider(ctx, client.ProviderOptions{Dir: s.dir, Name: s.cli.Args().First()})
				return show(r, s.writeProviderChange), err
			},
		}},
	}}
}

func (s *session) serve(ctx context.Context, o client.ServeOptions) error {
	o.Dir = s.dir
	o.Ready = func(kubeconfig string) {
		// The one result that cannot wait for the command to end.
		if s.json {
			_ = json.NewEncoder(s.stdout).Encode(map[string]any{"version": progress.JSONVersion, "event": "ready", "kubeconfig": kubeconfig})
		} else {
			fmt.Fprintln(s.stdout, kubeconfig)
		}
	}
	err := s.client.ServeManagement(ctx, o)
	if err == nil {
		s.log.Info("the plane has stopped, and keeps its providers and objects; the same command starts it again")
	}
	return err
}

func (s *session) writeProviderChange(w io.Writer, r *client.ProviderChange) {
	switch r.Change {
	case "added":
		fmt.Fprintf(w, "The provider %s (%s) is ready.\n", r.Name, r.Version)
	case "removed":
		fmt.Fprintf(w, "The provider %s was removed.\n", r.Name)
	default:
		fmt.Fprintf(w, "The plane has no provider %s.\n", r.Name)
	}
	fmt.Fprintln(w, "Next:", s.suggest("provisioner", "providers", "list"))
}

func writeProviders(w io.Writer, r *client.ProviderList) {
	rows := [][]string{{"NAME", "VERSION", "STATE", "RESTARTS"}}
	for _, p := range r.Providers {
		rows = append(rows, []string{p.Name, p.Version, p.State, strconv.Itoa(p.Restarts)})
	}
	writeTable(w, rows)
	for _, p := range r.Providers {
		if p.Error != "" {
			fmt.Fprintln(w, "\n"+strings.TrimSpace(p.Error))
		}
	}
}
