package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/backends/terraform"
	"provisioner/internal/cluster"
	"provisioner/internal/management"
	"provisioner/internal/tools"
)

func toolsCommand() command {
	choices := func(more ...cli.Flag) []cli.Flag {
		return slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "backend", Usage: "only for the backend `NAME`: terraform or capi"},
			&cli.StringFlag{Name: "platform", Usage: "only for the cloud `NAME`: aws or openstack"},
		}, more, terraformToolFlags())
	}
	return command{
		name: "tools", usage: "fetch or build the programs that the backends run",
		subcommands: []command{{
			name: "install", usage: "put what is missing into the tool directory",
			description: "The tool directory is $" + tools.DirVariable + ", or else under the user's cache\n" +
				"directory. Building the Cluster API controllers needs Go.",
			examples: []string{"provisioner tools install --backend=capi", tools.DirVariable + "=offline provisioner tools install --ignore-path"},
			flags: choices(&cli.BoolFlag{Name: "ignore-path", DisableDefaultText: true,
				Usage: "also install what is found elsewhere, for use on another machine"}),
			run: installTools,
		}, {
			name: "list", usage: "show where each program is found",
			examples: []string{"provisioner tools list"},
			flags:    choices(),
			run:      listTools,
		}},
	}
}

// neededTool is a tool and the backend that runs it.
type neededTool struct {
	tools.Tool
	backend string
}

func (s *session) neededTools(store *tools.Store) ([]neededTool, error) {
	only, err := s.requestedBackend()
	if err != nil {
		return nil, err
	}
	platforms := []cluster.Platform{cluster.PlatformAWS, cluster.PlatformOpenStack}
	if chosen := cluster.Platform(s.cli.String("platform")); slices.Contains(platforms, chosen) {
		platforms = []cluster.Platform{chosen}
	} else if chosen != "" {
		return nil, configError(fmt.Errorf("--platform is %q, not aws or openstack", chosen))
	}
	var needed []neededTool
	for _, platform := range platforms {
		forTerraform, err := s.terraformTools(platform)
		if err != nil {
			return nil, err
		}
		for _, tool := range slices.Concat(neededBy(backendTerraform, forTerraform), neededBy(backendCAPI, capiTools(store, platform))) {
			listed := slices.ContainsFunc(needed, func(other neededTool) bool { return other.Name == tool.Name })
			if !listed && (only == "" || only == tool.backend) {
				needed = append(needed, tool)
			}
		}
	}
	return needed, nil
}

func neededBy(backend string, list []tools.Tool) []neededTool {
	needed := make([]neededTool, len(list))
	for i, tool := range list {
		needed[i] = neededTool{tool, backend}
	}
	return needed
}

func (s *session) terraformTools(platform cluster.Platform) ([]tools.Tool, error) {
	options, err := terraformOptions(s)
	if err != nil {
		return nil, err
	}
	return terraform.Tools(platform, options, s.log)
}

// capiTools has no provider for OpenStack, since that is this very program.
func capiTools(store *tools.Store, platform cluster.Platform) []tools.Tool {
	etcd, apiServer := management.Programs{}.Tools(store)
	core, coreManifests := management.Core().Tools(store)
	list := []tools.Tool{etcd, apiServer, core, coreManifests}
	if platform == cluster.PlatformAWS {
		program, manifests := management.AWS().Tools(store)
		list = append(list, program, manifests)
	}
	return list
}

type toolStatus struct {
	Name    string `json:"name"`
	Backend string `json:"backend"`
	// Pinned is the version that an install gives. One on PATH may differ.
	Pinned string `json:"pinned"`
	Found  bool   `json:"found"`
	tools.Location
}

type toolList struct {
	Directory string       `json:"directory"`
	Tools     []toolStatus `json:"tools"`
}

func (r toolList) writeText(w io.Writer) {
	rows, missing := [][]string{{"NAME", "PINNED", "FOUND"}}, 0
	for _, tool := range r.Tools {
		where := tool.Path
		switch {
		case !tool.Found:
			where, missing = "missing", missing+1
		case tool.Source == tools.FromCache:
			where = "in the tool directory"
		}
		rows = append(rows, []string{tool.Name, tool.Pinned, where})
	}
	writeTable(w, rows)
	fmt.Fprintf(w, "\nThe tool directory is %s.\n", r.Directory)
	if missing > 0 {
		fmt.Fprintln(w, "What is missing is installed when first needed, or now by\n`provisioner tools install`.")
	}
}

func listTools(_ context.Context, s *session) (result, error) {
	store := tools.NewStore(s.log)
	needed, err := s.neededTools(store)
	if err != nil {
		return nil, err
	}
	r := toolList{Directory: store.Dir}
	for _, tool := range needed {
		location, err := store.Find(tool.Tool)
		if err != nil && !errors.Is(err, tools.ErrNotFound) {
			return nil, err
		}
		r.Tools = append(r.Tools, toolStatus{tool.Name, tool.backend, tool.Version, err == nil, location})
	}
	return r, nil
}

func installTools(ctx context.Context, s *session) (result, error) {
	store := tools.NewStore(s.log)
	needed, err := s.neededTools(store)
	if err != nil {
		return nil, err
	}
	for _, tool := range needed {
		install := store.Ensure
		if s.cli.Bool("ignore-path") && tool.Install != nil {
			install = store.Install
		}
		if _, err := install(ctx, tool.Tool); err != nil {
			return nil, fmt.Errorf("%w; what was installed before it is kept, so run the same command to go on", err)
		}
	}
	return listTools(ctx, s)
}
