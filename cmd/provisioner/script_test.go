package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"provisioner/internal/sandbox/sample"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"provisioner": main}) }

// The scripts get no credentials and no home, and so reach no cloud.
func TestScripts(t *testing.T) {
	testdata, err := filepath.Abs("../../testdata")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join(testdata, "commands"), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE PROGRAM ARGUMENT... is exec for one exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
			// accepts provisioner ARGUMENT... parses a command line, and runs nothing.
			"accepts": func(ts *testscript.TestScript, _ bool, args []string) {
				commands := allCommands()
				disarm(commands)
				if run(context.Background(), commands, args, streams{nil, io.Discard, ts.Stderr()}) != exitOK {
					ts.Fatalf("the command line was refused")
				}
			},
			// assets DIR writes a sample cluster's assets.
			"assets": func(ts *testscript.TestScript, _ bool, args []string) {
				_, err := sample.Write(ts.MkAbs(args[0]), sample.Options{Platform: sample.AWS})
				ts.Check(err)
			},
			// stored DIR copies what a run left after a failed bootstrap.
			"stored": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.CopyFS(ts.MkAbs(args[0]), os.DirFS(filepath.Join(testdata, "stored", "v1"))))
			},
		},
	})
}
