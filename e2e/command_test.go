//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"provisioner/internal/process"
	"provisioner/internal/sandbox/faults"
)

// builds holds one build for each program, which all tests share.
var builds sync.Map

// program returns the path of one of the programs in cmd, freshly built.
func program(t *testing.T, name string) string {
	t.Helper()
	build, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		path, err := filepath.Abs(filepath.Join("..", ".cache", "e2e", name))
		if err != nil {
			return "", err
		}
		if output, err := exec.Command("go", "build", "-o", path, "../cmd/"+name).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", name, err, output)
		}
		return path, nil
	}))
	path, err := build.(func() (string, error))()
	noError(t, err)
	return path
}

// outcome is how a command ended. Its code is -1 if a signal ended it.
type outcome struct {
	code           int
	stdout, stderr string
}

func (o outcome) output() string { return o.stdout + o.stderr }

// running is a provisioner command that is under way.
type running struct {
	site           *site
	command        *exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
	// release kills the command's process group.
	release func()
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// start runs provisioner in the site's directory, and in a session of its own,
// by which its descendants can be told.
func (s *site) start(args ...string) *running {
	s.t.Helper()
	r := &running{site: s, command: exec.Command(cmp.Or(s.executable, program(s.t, "provisioner")), args...), done: make(chan struct{})}
	r.command.Dir, r.command.Env = s.dir, s.env
	r.command.Stdout, r.command.Stderr = &r.stdout, &r.stderr
	r.command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	r.command.WaitDelay = 10 * time.Second
	noError(s.t, r.command.Start())
	// A test binary that times out runs no cleanup.
	release, err := process.GuardGroup(r.command.Process.Pid)
	noError(s.t, err)
	r.release = sync.OnceFunc(release)
	go func() {
		defer close(r.done)
		_ = r.command.Wait() // the state tells
	}()
	s.t.Cleanup(r.release)
	return r
}

// signal may be called from any goroutine, and after the command has ended.
func (r *running) signal(signal os.Signal) { _ = r.command.Process.Signal(signal) }

// wait returns the outcome, and fails the test if the command printed a secret
// or left a process behind.
func (r *running) wait() outcome {
	t, name := r.site.t, "provisioner "+strings.Join(r.command.Args[1:], " ")
	t.Helper()
	defer r.release()
	select {
	case <-r.done:
	case <-time.After(patience):
		r.signal(syscall.SIGQUIT)
		<-r.done
		t.Errorf("%s did not end within %s", name, patience)
	}
	o := outcome{r.command.ProcessState.ExitCode(), r.stdout.String(), r.stderr.String()}
	t.Logf("%s: exit %d", name, o.code)
	r.site.wantNoSecret("the output of "+name, o.output())

	// The children of a killed process need a moment to notice.
	deadline := time.Now().Add(20 * time.Second)
	for len(r.descendants()) > 0 && time.Now().Before(deadline) {
		time.Sleep(200 * time.Millisecond)
	}
	for pid, commandLine := range r.descendants() {
		t.Errorf("%s left a process: %s", name, commandLine)
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
	}
	return o
}

// descendants returns the command lines of the live processes in the command's
// session, by process ID. It finds none where there is no /proc.
func (r *running) descendants() map[int]string {
	found := map[int]string{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])) // state, parent, group, session
		if len(fields) > 3 && fields[0] != "Z" && fields[3] == strconv.Itoa(r.command.Process.Pid) {
			commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			found[pid] = strings.ReplaceAll(string(commandLine), "\x00", " ")
		}
	}
	return found
}

// run runs provisioner to its end, and ends the test unless it exits with code.
func (s *site) run(code int, args ...string) outcome {
	s.t.Helper()
	o := s.start(args...).wait()
	if o.code != code {
		s.t.Fatalf("provisioner %s: exit %d, want %d\n%s\nThe stand-in machines say: %v",
			strings.Join(args, " "), o.code, code, o.output(), s.Verdict())
	}
	return o
}

// killAfter kills a command once the cloud has acted on a call and before the
// reply is sent.
func (s *site) killAfter(call []faults.Match, args ...string) {
	s.t.Helper()
	s.killAt(faults.After, call, args...)
}

// killAt kills a command from the hook of a fault.
func (s *site) killAt(fault func(hook func(faults.Call)) faults.Fault, call []faults.Match, args ...string) {
	s.t.Helper()
	started := make(chan *running, 1)
	defer s.Cloud.Faults().Inject(fault(func(faults.Call) {
		r := <-started
		started <- r
		r.signal(syscall.SIGKILL)
		<-r.done
	}), call...)()
	r := s.start(args...)
	started <- r
	if o := r.wait(); o.code != -1 {
		s.t.Fatalf("the command ended with %d before it could be killed:\n%s", o.code, o.output())
	}
}

// wantText fails the test unless the output holds each phrase.
func wantText(t *testing.T, output string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Errorf("the output lacks %q:\n%s", phrase, output)
		}
	}
}
