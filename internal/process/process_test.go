package process

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func shell(script string) Spec {
	return Spec{Name: "script", Path: "/bin/sh", Args: []string{"-c", script}}
}

// The child and grandchild hold a FIFO open, so its end shows that both are dead.
func TestNothingSurvivesOurSIGKILL(t *testing.T) {
	const variable = "PROCESS_TEST_FIFO"
	if os.Getenv(variable) != "" {
		t.Fatal(Run(t.Context(), shell(`exec >"$`+variable+`"; trap '' HUP TERM; sleep 600 & echo up; wait`)))
	}
	path := t.TempDir() + "/fifo"
	if err := exec.Command("mkfifo", path).Run(); err != nil {
		t.Fatal(err)
	}
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), variable+"="+path)
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	fifo, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer fifo.Close()
	reader := bufio.NewReader(fifo)
	if line, err := reader.ReadString('\n'); line != "up\n" {
		t.Fatalf("read %q, %v", line, err)
	}
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait()
	closed := make(chan error, 1)
	go func() {
		_, err := reader.ReadByte()
		closed <- err
	}()
	select {
	case err := <-closed:
		if !errors.Is(err, io.EOF) {
			t.Error(err)
		}
	case <-time.After(time.Minute):
		t.Error("a descendant outlived the killed parent")
	}
}

func TestADeathQuotesTheLastLinesRedacted(t *testing.T) {
	spec := shell(`for i in 1 2 3 4 5 6 7 8 9 10 11; do echo line-$i.; done; printf 'bad hunter2' >&2; exit 7`)
	var output strings.Builder
	spec.Output, spec.Redact = &output, func(line string) string { return strings.ReplaceAll(line, "hunter2", "***") }
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	err = p.WaitReady(t.Context(), func(context.Context) error { return errors.New("not yet") })
	for _, want := range []string{"script ended (exit status 7)", "line-11.", "bad ***"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	if strings.Contains(err.Error(), "line-1.") || !strings.HasPrefix(output.String(), "line-1.\n") || strings.Contains(output.String(), "hunter2") {
		t.Errorf("error %q, output %q", err, output.String())
	}
	if _, isExit := errors.AsType[*exec.ExitError](err); isExit {
		t.Error("the child's exit code could become ours")
	}
}

func TestStopKillsAChildThatIgnoresIt(t *testing.T) {
	spec := shell(`trap '' TERM; echo up; sleep 600`)
	ready, output := io.Pipe()
	spec.Output, spec.StopGrace = output, 50*time.Millisecond
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ready.Read(make([]byte, 8)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := p.WaitReady(ctx, func(context.Context) error { return errors.New("port closed") }); err == nil || !strings.Contains(err.Error(), "last seen: port closed") {
		t.Errorf("got %v", err)
	}
	if p.Stop(); p.Err() == nil || !strings.Contains(p.Err().Error(), "killed") {
		t.Errorf("got %v", p.Err())
	}
}

func TestEnvWithout(t *testing.T) {
	for _, name := range []string{"ETCD_NAME", "KUBECONFIG", "KUBECONFIG_KEPT"} {
		t.Setenv(name, "x")
	}
	env := EnvWithout("ETCD_", "KUBECONFIG=")
	if slices.Contains(env, "ETCD_NAME=x") || slices.Contains(env, "KUBECONFIG=x") || !slices.Contains(env, "KUBECONFIG_KEPT=x") {
		t.Errorf("got %q", env)
	}
}

func TestFreePortsAreNotThoseOfOutgoingConnections(t *testing.T) {
	const lowestEphemeral = 32768 // Linux's; macOS begins higher
	ports, err := FreePorts(50)
	if slices.Sort(ports); err != nil || len(slices.Compact(ports)) != 50 || ports[49] >= lowestEphemeral {
		t.Errorf("got %v, %v", ports, err)
	}
}
