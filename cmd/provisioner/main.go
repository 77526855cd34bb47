// Command provisioner builds and destroys the infrastructure of OpenShift and
// OKD clusters.
package main

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/urfave/cli/v2"
	"k8s.io/klog/v2"
)

// streams are the process's standard files.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

func main() {
	// Libraries must not write around the reporter, which removes secrets.
	klog.SetLogger(logr.Discard())
	os.Exit(run(context.Background(), os.Args, streams{os.Stdin, os.Stdout, os.Stderr}))
}

func allCommands() []command {
	return slices.Concat([]command{
		applyCommand(), destroyCommand(), statusCommand(), listCommand(), validateCommand(), planCommand(),
		gatherCommand(), analyzeCommand(), exportCommand(), toolsCommand(),
	}, managementCommands(), []command{openStackProviderCommand(), completionCommand(), versionCommand()})
}

// run is the whole program, and returns its exit code.
func run(ctx context.Context, args []string, files streams) int {
	return runOneOf(ctx, allCommands(), args, files)
}

func runOneOf(ctx context.Context, commands []command, args []string, files streams) int {
	p := &program{streams: files, args: args}
	app := &cli.App{
		Name:  "provisioner",
		Usage: "build and destroy OpenShift and OKD clusters' infrastructure",
		Description: "Takes the directory that `openshift-install create ignition-configs` wrote\n" +
			"and builds the cluster on AWS or OpenStack, through Terraform or Cluster API.",
		UsageText:            "provisioner apply --dir mycluster\nprovisioner status --dir mycluster\nprovisioner destroy --dir mycluster",
		Flags:                globalFlags(),
		Commands:             p.build(commands, ""),
		Action:               p.requireSubcommand,
		OnUsageError:         onUsageError,
		EnableBashCompletion: true,
		// A value of --state-config may hold commas.
		DisableSliceFlagSeparator: true,
		Writer:                    files.stdout,
		ErrWriter:                 files.stderr,
		// The library would otherwise exit from inside, with codes of its own.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	if err := app.RunContext(ctx, argumentLast(args, commands)); err != nil {
		return p.reportUsage(err)
	}
	return p.exitCode
}

// argumentLast moves an argument that directly follows its command to the end,
// because the library takes nothing after an argument for a flag.
func argumentLast(args []string, commands []command) []string {
	for i := 1; i+1 < len(args); i++ {
		at := slices.IndexFunc(commands, func(c command) bool { return c.name == args[i] })
		switch {
		case at < 0:
		case commands[at].argument == "":
			commands = commands[at].subcommands
		case !strings.HasPrefix(args[i+1], "-") && args[len(args)-1] != completionFlag:
			return slices.Concat(args[:i+1], args[i+2:], args[i+1:i+2])
		}
	}
	return args
}
