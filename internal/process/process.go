// Package process runs child programs that cannot outlive this one.
package process

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"provisioner/internal/panics"
)

const (
	defaultStopGrace = 10 * time.Second
	probeInterval    = 50 * time.Millisecond
	drainTimeout     = time.Second
	longestLine      = 1 << 20
	quotedLines      = 10
	quotedLineLength = 500
)

// Spec describes a program to run.
type Spec struct {
	// Name is what errors call it. The default is the last element of Path.
	Name string
	Path string
	Args []string
	// Env is the whole environment. Nil inherits ours.
	Env []string
	Dir string
	// Input, if set, is its stdin.
	Input *os.File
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
	done chan struct{}
	err  error

	mu   sync.Mutex
	tail []string
}

// Start starts a program. The caller must Stop it or see it Done.
func Start(spec Spec) (*Process, error) {
	spec.Name = cmp.Or(spec.Name, filepath.Base(spec.Path))
	guard, err := startShell(guardScript)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	output, childOutput, err := os.Pipe()
	if err != nil {
		guard.killGroup()
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	defer childOutput.Close()

	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env, cmd.Dir = spec.Env, spec.Dir
	cmd.Stdout, cmd.Stderr = childOutput, childOutput
	if spec.Input != nil {
		cmd.Stdin = spec.Input
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.group()}
	p := &Process{spec: spec, cmd: cmd, done: make(chan struct{})}
	if err := p.start(); err != nil {
		guard.killGroup()
		_ = output.Close()
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	go p.wait(guard, output)
	return p, nil
}

func (p *Process) start() error {
	if p.spec.Exposed == nil {
		return p.cmd.Start()
	}
	var once sync.Once
	return startOnLoopback(p.cmd, p.done, func(reason error) { once.Do(func() { p.spec.Exposed(reason) }) })
}

// Run runs a program to its end, and stops it if the context ends first.
func Run(ctx context.Context, spec Spec) error {
	p, err := Start(spec)
	if err != nil {
		return err
	}
	select {
	case <-p.done:
		if p.err != nil {
			return p.Err()
		}
		return nil
	case <-ctx.Done():
		p.Stop()
		return fmt.Errorf("%s was stopped: %w", p.spec.Name, context.Cause(ctx))
	}
}

// PID returns the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended and its output has been read.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err is nil while the child runs. Afterwards it tells how the child ended and
// quotes its last lines, even if its exit status was zero.
func (p *Process) Err() error {
	select {
	case <-p.done:
		// The cause is not wrapped: its exit code must not become ours.
		return fmt.Errorf("%s ended (%s)%s", p.spec.Name, p.cmd.ProcessState, p.lastWords())
	default:
		return nil
	}
}

// Stop asks the child to end, kills it after the grace period, and waits.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has ended
	select {
	case <-p.done:
	case <-time.After(cmp.Or(p.spec.StopGrace, defaultStopGrace)):
		p.Kill()
	}
}

// Kill ends the child at once and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// WaitReady repeats probe until it returns nil. It gives up when the child
// ends or the context does, and leaves stopping the child to the caller.
func (p *Process) WaitReady(ctx context.Context, probe func(context.Context) error) error {
	probeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.done:
			cancel()
		case <-probeCtx.Done():
		}
	}()
	for {
		last := probe(probeCtx)
		if last == nil {
			return nil
		}
		select {
		case <-p.done:
			return p.Err()
		case <-ctx.Done():
			return fmt.Errorf("%s did not become ready: %w; last seen: %s%s",
				p.spec.Name, context.Cause(ctx), last.Error(), p.lastWords())
		case <-time.After(probeInterval):
		}
	}
}

func (p *Process) wait(guard *guard, output *os.File) {
	drained := make(chan struct{})
	var readErr error
	go func() {
		defer close(drained)
		if readErr = panics.Catch(func() error { p.readLines(output); return nil }); readErr != nil {
			_ = p.cmd.Process.Kill() // or it would block on the pipe
		}
	}()
	p.err = p.cmd.Wait()
	guard.killGroup()
	select {
	case <-drained:
	case <-time.After(drainTimeout): // a descendant left the group and holds the pipe
	}
	_ = output.Close()
	<-drained
	p.err = cmp.Or(readErr, p.err)
	close(p.done)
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
	p.tail = append(p.tail, line)
	if len(p.tail) > quotedLines {
		p.tail = slices.Delete(p.tail, 0, 1)
	}
}

func (p *Process) lastWords() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.tail) == 0 {
		return ""
	}
	return "; its last lines:\n  " + strings.Join(p.tail, "\n  ")
}
