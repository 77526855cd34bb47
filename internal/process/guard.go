package process

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// The read ends when our side of the pipe closes, which the kernel sees to
// however we die. Process 0 is the shell's own group.
const guardScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

// guard is a shell that leads a child's process group and kills it when we are
// gone. Unlike Linux's parent-death signal, this reaches the child's own
// children and works on macOS.
type guard struct {
	cmd      *exec.Cmd
	lifeline io.Closer
}

func startShell(script string) (*guard, error) {
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the shell that watches over it: %w", err)
	}
	return &guard{cmd: cmd, lifeline: lifeline}, nil
}

func (g *guard) group() int { return g.cmd.Process.Pid }

func (g *guard) killGroup() {
	// The guard is not yet reaped, so the group's number cannot have been reused.
	_ = syscall.Kill(-g.group(), syscall.SIGKILL)
	_ = g.lifeline.Close()
	_ = g.cmd.Wait() // reports the kill
}

// GuardGroup kills a process group that someone else started, when we die or
// when release is called.
func GuardGroup(group int) (release func(), err error) {
	if group <= 1 {
		return nil, fmt.Errorf("%d is not a child's process group", group)
	}
	g, err := startShell(`trap '' HUP INT TERM; read -r _; kill -s KILL -- -` + strconv.Itoa(group))
	if err != nil {
		return nil, err
	}
	return func() {
		_ = g.lifeline.Close()
		_ = g.cmd.Wait() // fails if the group had already ended
	}, nil
}
