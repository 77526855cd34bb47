// Command provisioner builds and destroys the infrastructure of OpenShift and
// OKD clusters.
package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"github.com/urfave/cli/v2"
	"k8s.io/klog/v2"

	"provisioner/client"
)

// streams are the process's standard files.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

func main() {
	// Libraries must not write around the reporter, which removes secrets.
	klog.SetLogger(logr.Discard())
	os.Exit(run(context.Background(), allCommands(), os.Args, streams{os.Stdin, os.Stdout, os.Stderr}))
}

func allCommands() []command {
	return slices.Concat([]command{
		applyCommand(), destroyCommand(), statusCommand(), listCommand(), validateCommand(), planCommand(),
		gatherCommand(), analyzeCommand(), exportCommand(), toolsCommand(),
	}, managementCommands(), []command{openStackProviderCommand(), completionCommand(), versionCommand()})
}

// run is the whole program, and returns its exit code.
func run(ctx context.Context, commands []command, args []string, files streams) int {
	p := &program{streams: files, args: args}
	titles := lo.Map(client.Platforms(), func(p client.Platform, _ int) string { return p.Title })
	app := &cli.App{
		Name:  "provisioner",
		Usage: "build and destroy OpenShift and OKD clusters' infrastructure",
		Description: "Takes the directory that `openshift-install create ignition-configs` wrote\n" +
			"and builds the cluster on " + strings.Join(titles, " or ") + ", through Terraform or Cluster API.",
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

// version is set when a release is linked.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() command {
	return command{
		name:     "version",
		usage:    "print the version",
		examples: []string{"provisioner version", "provisioner version --output json"},
		run: func(_ context.Context, s *session) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			s.result = map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform}
			s.printf("provisioner %s, %s, %s\n", currentVersion(), runtime.Version(), platform)
			return nil
		},
	}
}

var errInterrupted = errors.New("interrupted")

// cancelOnSignal cancels the context at the first signal, so that state is
// collected, and ends the process at the second.
func cancelOnSignal(parent context.Context, log *slog.Logger) (ctx context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends the `tee` that we write to; that must not kill us.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(parent)
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case received := <-signals:
				switch {
				case ctx.Err() == nil:
					cancel(errInterrupted)
					go log.Warn("stopping once the state is saved; a second signal stops at once")
				case received != syscall.SIGHUP: // a closing terminal sends two
					os.Exit(exitInterrupted)
				}
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(brokenPipes)
		close(stopped)
		cancel(nil)
	}
}
