package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	capiopenstack "provisioner/backends/capi/openstack"
	"provisioner/internal/management"
	"provisioner/internal/progress"
	"provisioner/internal/tools"
	"provisioner/internal/workdir"
)

func managementCommands() []command {
	return []command{{
		name: "management", usage: "run a long-lived Cluster API management plane",
		subcommands: []command{{
			name: "serve", usage: "run the plane in --dir, until interrupted",
			description: "Prints the path of its kubeconfig once it is ready. Its controllers inherit\n" +
				"this command's environment, and so its cloud credentials.",
			examples: []string{"provisioner management serve --dir plane --provider aws"},
			flags: append([]cli.Flag{
				&cli.StringSliceFlag{Name: "provider", Usage: "also add the provider `NAME`: aws or openstack; may be repeated"},
			}, planeProgramFlags()...),
			run: serveManagement,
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
				&cli.StringFlag{Name: "components", Usage: "a `FILE` in clusterctl's components format", TakesFile: true},
				&cli.StringFlag{Name: "binary", Usage: "the controller `PROGRAM` that goes with it", TakesFile: true},
			},
			run: addProvider,
		}, {
			name: "list", usage: "show the providers and their controllers",
			examples: []string{"provisioner providers list --dir plane"},
			run:      listProviders,
		}, {
			name: "remove", argument: "NAME", usage: "remove a provider, unless it has objects",
			examples: []string{"provisioner providers remove openstack --dir plane"},
			run:      removeProvider,
		}},
	}}
}

func (s *session) remotePlane() management.Remote {
	return management.Remote{Dir: workdir.Path(s.dir, "management")}
}

func (s *session) explainPlane(err error) error {
	if errors.Is(err, management.ErrNotServing) {
		return configError(fmt.Errorf("%s: %w; start one with `%s`", s.dir, err, s.suggest("provisioner", "management", "serve")))
	}
	return err
}

func serveManagement(ctx context.Context, s *session) (result, error) {
	store := tools.NewStore(s.log)
	var providers []management.Provider
	for _, name := range s.cli.StringSlice("provider") {
		provider, err := builtInProvider(ctx, store, name)
		if err != nil {
			return nil, err
		}
		providers = append(providers, provider)
	}
	programs, err := s.planePrograms().Ensure(ctx, store)
	if err != nil {
		return nil, err
	}
	core, err := management.Core().Provider(ctx, store)
	if err != nil {
		return nil, err
	}
	if err := s.keepLog(); err != nil {
		return nil, err
	}
	config := management.Config{Dir: s.remotePlane().Dir, Programs: programs, Log: s.log, Secrets: s.secrets}
	err = management.Serve(ctx, config, core, providers, func(kubeconfig string) {
		s.log.Info("the management plane is ready; give its kubeconfig to `provisioner apply --management-kubeconfig`")
		// The one result that cannot wait for the command to end.
		if s.json {
			_ = json.NewEncoder(s.stdout).Encode(map[string]any{"version": progress.JSONVersion, "event": "ready", "kubeconfig": kubeconfig})
		} else {
			fmt.Fprintln(s.stdout, kubeconfig)
		}
	})
	if err == nil {
		s.log.Info("the plane has stopped, and keeps its providers and objects; the same command starts it again")
	}
	return nil, err
}

func builtInProvider(ctx context.Context, store *tools.Store, name string) (management.Provider, error) {
	switch name {
	case "aws":
		return management.AWS().Provider(ctx, store)
	case capiopenstack.Name:
		return capiopenstack.Provider()
	}
	return management.Provider{}, configError(fmt.Errorf(
		"the built-in providers are aws and openstack; add %q with `provisioner providers add` and its --components and --binary", name))
}

type providerChange struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// Change is added, removed or none.
	Change string `json:"change"`
	next   string
}

func (r providerChange) writeText(w io.Writer) {
	switch r.Change {
	case "added":
		fmt.Fprintf(w, "The provider %s (%s) is ready.\n", r.Name, r.Version)
	case "removed":
		fmt.Fprintf(w, "The provider %s was removed.\n", r.Name)
	default:
		fmt.Fprintf(w, "The plane has no provider %s.\n", r.Name)
	}
	fmt.Fprintln(w, "Next:", r.next)
}

func addProvider(ctx context.Context, s *session) (result, error) {
	name, file, binary := s.cli.Args().First(), s.cli.String("components"), s.cli.String("binary")
	if (file == "") != (binary == "") {
		return nil, usageError(s.cli, "--components and --binary go together")
	}
	if err := management.ValidateName(name); err != nil {
		return nil, configError(err)
	}
	if !s.remotePlane().Serving() { // before a build of many minutes
		return nil, s.explainPlane(management.ErrNotServing)
	}
	var provider management.Provider
	var err error
	if store := tools.NewStore(s.log); file == "" {
		provider, err = builtInProvider(ctx, store, name)
	} else if binary, err = store.Ensure(ctx, tools.Tool{Name: "--binary", Path: binary}); err == nil {
		provider, err = readProvider(ctx, name, binary, file)
	}
	if err != nil {
		return nil, err
	}
	s.secrets.Add(provider.Secrets...)
	wait := progress.StartWait(s.log, "the provider "+name)
	defer wait.End()
	if err := s.remotePlane().Add(ctx, provider); err != nil {
		return nil, s.explainPlane(err)
	}
	return providerChange{Name: name, Version: provider.Version, Change: "added", next: s.suggest("provisioner", "providers", "list")}, nil
}

func readProvider(ctx context.Context, name, binary, path string) (management.Provider, error) {
	file, err := os.Open(path)
	if err != nil {
		return management.Provider{}, configError(err)
	}
	defer file.Close()
	provider, err := management.FromComponents(ctx, name, binary, file, os.LookupEnv)
	if err != nil {
		return provider, configError(fmt.Errorf("%s: %w", path, err))
	}
	return provider, nil
}

func removeProvider(ctx context.Context, s *session) (result, error) {
	r := providerChange{Name: s.cli.Args().First(), Change: "none", next: s.suggest("provisioner", "providers", "list")}
	removed, err := s.remotePlane().Remove(ctx, r.Name)
	if err != nil {
		return nil, s.explainPlane(err)
	}
	if removed {
		r.Change = "removed"
	}
	return r, nil
}

type providerList struct {
	Providers []management.Status `json:"providers"`
}

func (r providerList) writeText(w io.Writer) {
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

func listProviders(ctx context.Context, s *session) (result, error) {
	providers, err := s.remotePlane().List(ctx)
	if err != nil {
		return nil, s.explainPlane(err)
	}
	return providerList{providers}, nil
}
