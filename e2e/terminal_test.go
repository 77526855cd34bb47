//go:build e2e

package e2e

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"provisioner/internal/process"
)

// terminal is a shell command on a terminal of 80 columns.
type terminal struct {
	t        *testing.T
	line     string
	command  *exec.Cmd
	keyboard *os.File
	screen   transcript
	done     chan struct{}
}

// onTerminal starts a command line, with our freshly built programs on PATH.
func onTerminal(t *testing.T, dir string, env []string, line string) *terminal {
	t.Helper()
	program(t, "provisioner-sandbox")
	path := "PATH=" + filepath.Dir(program(t, "provisioner")) + string(os.PathListSeparator) + os.Getenv("PATH")
	term := &terminal{t: t, line: line, command: exec.Command("bash", "-c", line), done: make(chan struct{})}
	term.command.Dir, term.command.Env = dir, slices.Concat(env, []string{path, "TERM=xterm"})

	var err error
	term.keyboard, err = pty.StartWithSize(term.command, &pty.Winsize{Cols: 80, Rows: 24})
	noError(t, err)
	release, err := process.GuardGroup(term.command.Process.Pid)
	noError(t, err)
	release = sync.OnceFunc(release)
	t.Cleanup(release)
	go func() {
		defer close(term.done)
		defer release()
		defer term.keyboard.Close()
		_, _ = io.Copy(&term.screen, term.keyboard) // a terminal ends with an error
		_ = term.command.Wait()                     // the state tells
	}()
	return term
}

// shows waits until the text has appeared, or the command has ended without it.
func (term *terminal) shows(text string) bool {
	term.t.Helper()
	for deadline := time.After(patience); !strings.Contains(term.screen.String(), text); {
		select {
		case <-term.done:
			return strings.Contains(term.screen.String(), text)
		case <-deadline:
			term.t.Fatalf("%s never showed %q:\n%s", term.line, text, term.screen.String())
		case <-time.After(50 * time.Millisecond):
		}
	}
	return true
}

func (term *terminal) await(text string) {
	term.t.Helper()
	if !term.shows(text) {
		term.t.Fatalf("%s ended without showing %q:\n%s", term.line, text, term.screen.String())
	}
}

func (term *terminal) press(keys string) {
	term.t.Helper()
	if _, err := term.keyboard.WriteString(keys); err != nil {
		term.t.Fatalf("%s: %v\n%s", term.line, err, term.screen.String())
	}
}

// ends returns all that was shown, and ends the test unless the exit code is the given one.
func (term *terminal) ends(code int) string {
	term.t.Helper()
	select {
	case <-term.done:
	case <-time.After(patience):
		term.t.Fatalf("%s did not end:\n%s", term.line, term.screen.String())
	}
	if got := term.command.ProcessState.ExitCode(); got != code {
		term.t.Fatalf("%s: exit %d, want %d\n%s", term.line, got, code, term.screen.String())
	}
	return term.screen.String()
}
