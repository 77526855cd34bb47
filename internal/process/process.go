// Package process runs child programs that cannot outlive this one.
package process

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/panics"
	"provisioner/internal/poll"
)

const (
	defaultStopGrace = 10 * time.Second
	probeInterval    = 50 * time.Millisecond
	drainTimeout     = time.Second
	longestLine      = 1 << 20
	quotedLines      = 10
	quotedLineLength = 500
)

type Spec struct {
	// Name is what errors call it. The default is the last element of Path.
	Name string
	Path string
	Args []string
	// Env is the whole environment. Nil inherits ours.
	Env []string
	Dir string
	// Input, if set, is its stdin. Any but a file would hold up its end until it is read.
	Input io.Reader
	// Output, if set, gets stdout and stderr, one line for each Write.
	Output io.Writer
	// Redact, if set, cleans each line before it is written or quoted.
	Redact func(string) string
	// StopGrace is how long Stop waits between SIGTERM and SIGKILL.
	StopGrace time.Duration
	// Exposed, if set, asks that a port which the program opens on all interfaces
	// be opened on 127.0.0.1 instead. It is called once if the system prevents that.
	Exposed func(reason error)
}

// Process is a running child. It has a process group of its own, so a
// terminal's Ctrl-C does not reach it, and what it starts dies with it.
type Process struct {
	spec Spec
	cmd  *exec.Cmd
	// life ends, with Err as its cause, once the child has and its output has been read.
	life   context.Context
	failed bool

	mu   sync.Mutex
	tail []string
}

// Start starts a program. The caller must Stop it or see it Done.
func Start(spec Spec) (*Process, error) {
	spec.Name = cmp.Or(spec.Name, filepath.Base(spec.Path))
	p := &Process{spec: spec, cmd: exec.Command(spec.Path, spec.Args...)}
	group, killGroup, err := startGuard(0)
	if err == nil {
		err = p.start(group, killGroup)
	}
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	return p, nil
}

func (p *Process) start(group int, killGroup func()) error {
	output, childOutput, err := os.Pipe()
	if err != nil {
		killGroup()
		return err
	}
	defer childOutput.Close()
	p.cmd.Env, p.cmd.Dir = p.spec.Env, p.spec.Dir
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = p.spec.Input, childOutput, childOutput
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	life, end := context.WithCancelCause(context.Background())
	if p.life = life; p.spec.Exposed == nil {
		err = p.cmd.Start()
	} else {
		var once sync.Once
		err = startOnLoopback(life, p.cmd, func(reason error) { once.Do(func() { p.spec.Exposed(reason) }) })
	}
	if err != nil {
		end(err)
		killGroup()
		return errors.Join(err, output.Close())
	}
	go func() { end(p.wait(killGroup, output)) }()
	return nil
}

// Run runs a program to its end, and stops it if the context ends first.
func Run(ctx context.Context, spec Spec) error {
	p, err := Start(spec)
	if err != nil {
		return err
	}
	select {
	case <-p.Done():
		return lo.Ternary(p.failed, p.Err(), nil)
	case <-ctx.Done():
		p.Stop()
		return fmt.Errorf("%s was stopped: %w", p.spec.Name, context.Cause(ctx))
	}
}

func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended and its output has been read.
func (p *Process) Done() <-chan struct{} { return p.life.Done() }

// OnExit calls f once the child is Done, unless stop was called before.
func (p *Process) OnExit(f func()) (stop func() bool) { return context.AfterFunc(p.life, f) }

// Err is nil while the child runs. Afterwards it tells how the child ended and
// quotes its last lines, even if its exit status was zero.
func (p *Process) Err() error { return context.Cause(p.life) }

// Stop asks the child to end, kills it after the grace period, and waits.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has ended
	p.KillAfter(cmp.Or(p.spec.StopGrace, defaultStopGrace))
}

// KillAfter waits for the child to end, and reports whether it had to be killed.
func (p *Process) KillAfter(grace time.Duration) (killed bool) {
	late := time.AfterFunc(grace, p.Kill)
	<-p.Done()
	return !late.Stop()
}

// Kill ends the child at once and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.Done()
}

// WaitReady repeats probe until it returns nil. It gives up when the child
// ends or the context does, and leaves stopping the child to the caller.
func (p *Process) WaitReady(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer p.OnExit(cancel)()
	last := poll.Until(ctx, probeInterval, probeInterval, probe)
	if last == nil {
		return nil
	}
	return cmp.Or(p.Err(),
		fmt.Errorf("%s did not become ready: %w; last seen: %s%s", p.spec.Name, context.Cause(ctx), last.Error(), p.lastLines()))
}

// wait returns how the child ended.
func (p *Process) wait(killGroup func(), output *os.File) error {
	drained := make(chan error, 1)
	go func() {
		err := panics.Catch(func() error { p.readLines(output); return nil })
		if err != nil {
			_ = p.cmd.Process.Kill() // or it would block on the pipe
		}
		drained <- err
	}()
	err := p.cmd.Wait()
	killGroup()
	// A descendant may have left the group, and hold the pipe.
	defer time.AfterFunc(drainTimeout, func() { _ = output.Close() }).Stop()
	p.failed = errors.Join(err, <-drained) != nil
	_ = output.Close()
	// The cause is not wrapped: its exit code must not become ours.
	return fmt.Errorf("%s ended (%s)%s", p.spec.Name, p.cmd.ProcessState, p.lastLines())
}

func (p *Process) readLines(output io.Reader) {
	reader := bufio.NewReaderSize(output, longestLine)
	for {
		line, err := reader.ReadSlice('\n')
		if len(line) > 0 {
			p.record(strings.TrimRight(string(line), "\r\n"))
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}

func (p *Process) record(line string) {
	if p.spec.Redact != nil {
		line = p.spec.Redact(line)
	}
	if p.spec.Output != nil {
		_, _ = io.WriteString(p.spec.Output, line+"\n") // a full disk must not block the child
	}
	if len(line) > quotedLineLength {
		line = strings.ToValidUTF8(line[:quotedLineLength], "") + "..."
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tail = append(p.tail[max(len(p.tail)+1-quotedLines, 0):], line)
}

func (p *Process) lastLines() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.tail) == 0 {
		return ""
	}
	return "; its last lines:\n  " + strings.Join(p.tail, "\n  ")
}

// startGuard starts a shell that kills a process group when we die, or when
// release is called. Group 0 is a new one, which the shell leads. Unlike Linux's
// parent-death signal, this reaches a child's own children and works on macOS.
func startGuard(group int) (pid int, release func(), err error) {
	// The read ends when our side of the pipe closes, which the kernel sees to however we die.
	cmd := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; kill -s KILL -- `+strconv.Itoa(-group))
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return 0, nil, err
	}
	if err := cmd.Start(); err != nil {
		return 0, nil, fmt.Errorf("start the shell that watches over it: %w", err)
	}
	return cmd.Process.Pid, func() {
		if group == 0 {
			// The shell is not yet reaped, so its group's number cannot have been reused.
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
		_ = pipe.Close()
		_ = cmd.Wait() // reports the kill, or that the group had already ended
	}, nil
}

// GuardGroup kills a process group that someone else started, when we die or
// when release is called.
func GuardGroup(group int) (release func(), err error) {
	if group <= 1 {
		return nil, fmt.Errorf("%d is not a child's process group", group)
	}
	_, release, err = startGuard(group)
	return release, err
}

// EnvWithout returns our environment less the variables that begin with one of
// the prefixes. A prefix that ends in "=" names a single variable.
func EnvWithout(prefixes ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}

// These ports lie below those that the system gives to outgoing connections, any
// of which could take a plane's port while it restarts.
const firstPort, portCount = 20000, 10000

// FreePorts returns n different loopback ports that were free a moment ago.
// Another program can take one first: see LostPort.
func FreePorts(n int) (ports []int, err error) {
	for _, offset := range rand.Perm(portCount) {
		var listener net.Listener
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+offset)); err != nil {
			continue
		}
		defer listener.Close()
		if ports = append(ports, firstPort+offset); len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("find a free port on 127.0.0.1: %w", err)
}

// LostPort reports whether a child's last lines say that its port was taken.
func LostPort(err error) bool {
	return err != nil && strings.Contains(strings.ToLower(err.Error()), "address already in use")
}
