package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"provisioner/client"
	"provisioner/internal/tools"
)

func toolsCommand() command {
	var o client.ToolsOptions
	choices := func(more ...cli.Flag) []cli.Flag {
		return slices.Concat([]cli.Flag{
			stringFlag("backend", &o.Backend.Name, "only for the backend `NAME`: terraform or capi"),
			stringFlag("platform", &o.Platform, "only for the cloud `NAME`: "+platformNames(" or ")),
		}, more, terraformProgramFlags(&o.Backend.Terraform))
	}
	return command{
		name: "tools", usage: "fetch or build the programs that the backends run",
		subcommands: []command{{
			name: "install", usage: "put what is missing into the tool directory",
			description: "The tool directory is $" + tools.DirVariable + ", or else under the user's cache\n" +
				"directory. Building the Cluster API controllers needs Go.",
			examples: []string{"provisioner tools install --backend=capi", tools.DirVariable + "=offline provisioner tools install --ignore-path"},
			flags:    choices(boolFlag("ignore-path", &o.IgnorePath, "also install what is found elsewhere, for use on another machine")),
			run:      calling((*client.Client).InstallTools, &o, (*session).showTools),
		}, {
			name: "list", usage: "show where each program is found",
			examples: []string{"provisioner tools list"},
			flags:    choices(),
			run:      calling((*client.Client).ListTools, &o, (*session).showTools),
		}},
	}
}

func (s *session) showTools(r *client.ToolsResult) {
	rows, missing := [][]string{{"NAME", "PINNED", "FOUND"}}, 0
	for _, tool := range r.Tools {
		where := tool.Path
		switch {
		case !tool.Found:
			where, missing = "missing", missing+1
		case tool.Source == string(tools.FromCache):
			where = "in the tool directory"
		}
		rows = append(rows, []string{tool.Name, tool.Pinned, where})
	}
	s.showTable(rows)
	s.printf("\nThe tool directory is %s.\n", r.Directory)
	if missing > 0 {
		s.println("What is missing is installed when first needed, or now by\n`provisioner tools install`.")
	}
}
